"""The variables of every process that runs a job. They must be set before NumPy loads, so import nothing here."""

ENVIRONMENT = {
    "TF_ENABLE_ONEDNN_OPTS": "0",
    "CUDA_VISIBLE_DEVICES": "",  # Verification needs no GPU, and must not take one from a training run.
    "OPENBLAS_NUM_THREADS": "1",  # Each core has a worker already.
    # Beam does its work in many threads, and these allocators would keep each thread's freed memory.
    "MALLOC_ARENA_MAX": "2",
    "ARROW_DEFAULT_MEMORY_POOL": "system",
    "GCSFS_NO_TELEMETRY": "1",
    "no_grpc_proxy": "localhost,127.0.0.1",
}
