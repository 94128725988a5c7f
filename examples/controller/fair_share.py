"""An external controller: it divides a rate among the jobs that are busy on a stack, by their weights.

    weir mount jobs.yaml
    python fair_share.py fs::/data 200 train=3 &
    weir run --job train -- python train.py

Alone, any job gets all 200 MiB/s. Beside one other job, `train` gets 150. The rates are an overlay with a lease, so
the stack returns to its own settings soon after the controller ends, however it ends.
"""

import argparse
import time

import weir

MIB = 2**20
PERIOD_SECONDS = 0.25
# A job that waits for its limit may move nothing for a period or two.
IDLE_AFTER_SECONDS = 1
LEASE = "2s"


def bytes_by_job(control: weir.Control, stack: str) -> dict[str, int]:
    """The overlay's rule gives each job a channel, such as jobs/train."""
    channels = control.call("collect", stack=stack)["stacks"][0]["channels"]
    return {
        channel["name"].removeprefix("jobs/"): channel["read_bytes"] + channel["write_bytes"]
        for channel in channels
        if channel["name"].startswith("jobs/")
    }


def divide(total: int, jobs: list[str], weights: dict[str, float]) -> dict[str, int]:
    whole = sum(weights.get(job, 1) for job in jobs)
    return {job: round(total * weights.get(job, 1) / whole) for job in jobs}


def enforce(control: weir.Control, stack: str, total: int, rates: dict[str, int]) -> None:
    """A job with no rate yet is held only by the total, until the next period."""
    control.call(
        "set_overlay",
        stack=stack,
        owner="fair_share",
        term=1,
        lease=LEASE,
        rules=[{"channel": "jobs", "per": "job"}],
        limits={"rate": total},
        channels={f"jobs/{job}": {"rate": rate} for job, rate in rates.items()},
    )


def run(stack: str, total: int, weights: dict[str, float]) -> None:
    control = weir.connect()
    moved = bytes_by_job(control, stack)
    busy_at: dict[str, float] = {}
    shown = None
    while True:
        now, before, moved = time.monotonic(), moved, bytes_by_job(control, stack)
        busy_at |= {job: now for job in moved if moved[job] != before.get(job, 0)}
        busy_at = {job: at for job, at in busy_at.items() if now - at < IDLE_AFTER_SECONDS}
        rates = divide(total, sorted(busy_at), weights)
        enforce(control, stack, total, rates)
        if rates != shown:
            print(", ".join(f"{job} {rate / MIB:g} MiB/s" for job, rate in rates.items()) or "idle", flush=True)
            shown = rates
        time.sleep(PERIOD_SECONDS)


def job_and_weight(text: str) -> tuple[str, float]:
    job, weight = text.split("=")
    if not float(weight) > 0:
        raise ValueError(text)
    return job, float(weight)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("stack", help="a stack with a classifier and a token_bucket")
    parser.add_argument("rate", type=float, help="MiB/s for all jobs together")
    parser.add_argument("weights", nargs="*", type=job_and_weight, metavar="JOB=WEIGHT", help="1 by default")
    arguments = parser.parse_args()
    try:
        run(arguments.stack, round(arguments.rate * MIB), dict(arguments.weights))
    except OSError as error:
        raise SystemExit(f"fair_share: {error.strerror}") from None
    except KeyboardInterrupt:
        pass


if __name__ == "__main__":
    main()
