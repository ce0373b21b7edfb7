import loom

assert loom.lower("matmul").endswith("_matmul")
assert loom.lower("softmax") is None
