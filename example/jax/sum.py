"""Sum one number from each JAX process."""

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

jax.distributed.initialize()

sharding = NamedSharding(Mesh(np.array(jax.devices()), "devices"), PartitionSpec("devices"))
own = np.zeros(jax.local_device_count())
own[0] = jax.process_index() + 1
numbers = jax.make_array_from_process_local_data(sharding, own)
print(f"process {jax.process_index()} of {jax.process_count()}: sum {float(numbers.sum()):.0f}")
