#!/bin/bash
# On each of two nodes that share this folder: examples/torchrun_job.sh NODE_RANK FIRST_NODES_ADDRESS
torchrun --nnodes 2 --nproc-per-node 4 --node-rank "$1" --master-addr "$2" -m ssl_lightning \
    fit --recipe cifar10 --trainer.callbacks+=PabLO --trainer.num_nodes 2 --trainer.devices 4 --out runs/cifar10
