"""Each worker sends its rank to rank 0, which adds them up. Usage: gather.py RANK SIZE HOST PORT"""

import socket
import sys
import time

rank, size, master = int(sys.argv[1]), int(sys.argv[2]), (sys.argv[3], int(sys.argv[4]))

if rank == 0:
    total = 0
    with socket.create_server(master, family=socket.getaddrinfo(*master)[0][0]) as server:
        for _ in range(size - 1):
            with server.accept()[0] as peer:
                total += int(peer.makefile().read())
    print(f"{size} ranks add up to {total}")
else:
    while True:
        try:
            with socket.create_connection(master) as connection:
                connection.sendall(str(rank).encode())
            break
        except ConnectionRefusedError:
            time.sleep(0.1)
