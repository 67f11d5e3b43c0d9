# Only starts the ranks, also on CPUs. Each rank sets up its precision and DeepSpeed itself.
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
mixed_precision: "no"
rdzv_backend: static
same_network: true
use_cpu: false
