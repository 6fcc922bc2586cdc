"""A GRPO step against TRL's GRPOTrainer: two prompts, four completions each, random rewards and a KL term."""

from statistics import median

from benchmarks.common import print_figures, print_table
from benchmarks.decoder_work import VARIED_STEPS, side_by_side


def main() -> None:
    sides, rows = side_by_side("grpo"), []
    for title, part in {"64 to 128": slice(1, VARIED_STEPS), "128": slice(VARIED_STEPS, None)}.items():
        ours, theirs = (median(step["seconds"] for step in steps[part]) for steps in sides)
        rows.append((title, ours, theirs, theirs / ours, *(steps[part][-1]["peak_gib"] for steps in sides)))
    print_table("A GRPO step", ("Completion tokens", "Seconds", "TRL's", "Ratio", "Peak GiB", "TRL's"), rows)
    (*_, ratio, peak, peer_peak), fixed = rows
    print_figures(ratio=ratio, fixed_length_ratio=fixed[3], peak_gib=peak, peer_peak_gib=peer_peak)


if __name__ == "__main__":
    main()
