"""Trains a small language model on packed shards, in several processes, and resumes after a kill.

python pipelines/train_jax.py 'out/packed-*' checkpoint.npz --host 0 --hosts 2 --coordinator HOST:PORT
"""

import argparse
import json
import os

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils

import beam_tfio

VOCABULARY = 256
SAVE_EVERY = 20


@jax.jit
@jax.value_and_grad
def loss_and_gradient(table, tokens, segment_ids):
    """The model is a table of each token's scores for the next one."""
    scores = jax.nn.log_softmax(table[tokens[:, :-1]])
    right = jnp.take_along_axis(scores, tokens[:, 1:, None], axis=-1)[..., 0]
    # Neither padding nor the first token of the next text is predicted.
    counts = (segment_ids[:, 1:] == segment_ids[:, :-1]) & (segment_ids[:, 1:] > 0)
    return -(right * counts).sum() / jnp.maximum(counts.sum(), 1)


def save(path, table, state):
    """The weights and the loader's state are one file, so that a kill cannot part them."""
    with open(f"{path}.partial", "wb") as file:
        np.savez(file, table=table, state=json.dumps(state))
    os.replace(f"{path}.partial", path)


def main() -> None:
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("shards")
    parser.add_argument("checkpoint")
    parser.add_argument("--host", type=int, required=True)
    parser.add_argument("--hosts", type=int, required=True)
    parser.add_argument("--coordinator", required=True)
    parser.add_argument("--epochs", type=int, default=3)
    arguments = parser.parse_args()
    jax.distributed.initialize(
        arguments.coordinator,
        arguments.hosts,
        arguments.host,
        cluster_detection_method="deactivate",
        coordinator_bind_address=arguments.coordinator,
    )

    table = np.zeros((VOCABULARY, VOCABULARY), np.float32)
    state = None
    if os.path.exists(arguments.checkpoint):
        with np.load(arguments.checkpoint) as saved:
            table = saved["table"]
            state = json.loads(saved["state"].item())
        print(f"Resuming at epoch {state['epoch']}, batch {state['batches']}.")

    data = beam_tfio.open_dataset(arguments.shards)
    for epoch in range(state["epoch"] if state else 0, arguments.epochs):
        loader = data.batches(
            8,
            batch_format="numpy",
            shuffle=0,
            shard=(arguments.host, arguments.hosts),
            epoch=epoch,
            drop_remainder=True,
        )
        if state and state["epoch"] == epoch:
            loader.load_state_dict(state)
        for batch in loader:
            own = loss_and_gradient(table, batch["tokens"], batch["segment_ids"])
            # Every host waits here for the others, so all must have as many batches.
            loss, gradient = (one.mean(axis=0) for one in multihost_utils.process_allgather(own))
            table = table - 10 * gradient
            position = loader.state_dict()
            is_due = (
                position["batches"] % SAVE_EVERY == 0 or position["batches"] == loader.batch_count
            )
            if is_due and arguments.host == 0:
                save(arguments.checkpoint, table, position)
                print(f"Epoch {epoch}, batch {position['batches']}: loss {loss:.3f}")


if __name__ == "__main__":
    main()
