"""Say which worker this is. It needs nothing but Python."""

import os

print(f"hello from rank {os.environ['RANK']} of {os.environ['WORLD_SIZE']}")
