"""How far drop_demos and cut_left differ on the 52 Test tasks. Takes a model name."""

import sys
from statistics import fmean

from scoring_work import PYTHIA, episodes_of, load, score
from shotcaller.data.catalogue import SUITES


def main(name):
    model, episodes = load(name), episodes_of(SUITES["metaicl"].test)
    dropped, cut = (score(model, episodes, overflow=way) for way in ("drop_demos", "cut_left"))
    gaps, same = {}, []
    for task, result in cut.tasks.items():
        other = dropped.tasks[task]
        if any(row.cut_left for row in result.predictions):
            gaps[task] = 100 * (other.score - result.score)
            rows = zip(result.predictions, other.predictions, strict=True)
            same += [one.prediction == two.prediction for one, two in rows]
    print(f"{name}: drop_demos {100 * dropped.mean:.2f}, cut_left {100 * cut.mean:.2f} points")
    print(f"{len(gaps)} of {len(cut.tasks)} tasks overflow; on those:")
    print(f"  the same prediction for {fmean(same):.1%} of {len(same)} rows")
    print(f"  scores {fmean(map(abs, gaps.values())):.1f} points apart on average")
    for task in sorted(gaps, key=lambda task: -abs(gaps[task]))[:5]:
        print(f"  {task}: {gaps[task]:+.1f}")


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else PYTHIA)
