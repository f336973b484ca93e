import megcore

with megcore.Device("sim") as device, megcore.Queue(device) as queue:
    matrix = queue.empty((2, 3), "float32")
    queue.fill(matrix, 1)
    queue.fill(matrix[:, 1], 7)

    on_host = megcore.empty((2, 3), "float32", device, pinned=True)
    queue.copy(on_host, matrix)
    print(memoryview(on_host).tolist())  # waits for the copy
