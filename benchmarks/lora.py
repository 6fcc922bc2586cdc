"""Which LoRA factors to train in a round: SFT of `small` on three synthetic sites that differ in people and measures.

There is no rehearsal, which would hide the shift. The figure is the validation people's report loss, since it
chooses a default. With fewer local steps than the preset, drift between the sites is milder than in a full run.
"""

from itertools import product
from pathlib import Path

import hippofed
from benchmarks.common import print_table, run_parts
from benchmarks.emad_sites import plain_sites

ROUNDS, SKIP = 4, {"rounds": 0}
SFT = {"rounds": ROUNDS, "local_steps": 4, "batch_size": 2, "rehearsal_share": 0, "weights": {"links": 0, "masks": 0}}
RATES = (0.001, 0.003)


def factors(folder: Path) -> dict[str, float]:
    sites, curves = plain_sites(folder / "sites", 75, 0), {}
    for rate, lora in product(RATES, ("both", "b_only", "alternating")):
        stages = {"pt": SKIP, "sft": {**SFT, "learning_rate": rate}, "rft": SKIP}
        plan = {"preset": "small", "aggregation": {"lora": lora}, "stages": stages}
        results = hippofed.simulate(plan, sites=sites, out=folder / f"{lora}-{rate}")
        curves[lora, rate] = [scores["report"] for scores in results["stages"]["sft"]["validation"]]
    rows = [(*key, *curve[::2]) for key, curve in curves.items()]
    print_table("Report loss by round", ("Factors", "Rate", *map(str, range(0, ROUNDS + 1, 2))), rows)
    return {lora: min(curves[lora, rate][-1] for rate in RATES) for lora, _ in curves}


if __name__ == "__main__":
    run_parts(__doc__, {"factors": factors})
