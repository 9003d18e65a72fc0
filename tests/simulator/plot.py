"""plot.py FILE: draws the table that `scaling` prints, which it reads from standard input."""

import sys

import matplotlib.pyplot as plt


def cells(line):
    return [cell.strip() for cell in line.strip().strip("|").split("|")]


def main(path):
    header, _, *rows = map(cells, sys.stdin)
    cores = [int(count) for count in header[1:]]
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "weavepy", "font.size": 9})
    figure, (loops, tasks) = plt.subplots(1, 2, figsize=(10, 4), sharey=True, layout="constrained")
    for name, *figures in rows:
        style = {"color": "grey", "linestyle": "--"} if "static" in name else {"marker": "."}
        axes = loops if "loop" in name else tasks
        axes.plot(cores, list(map(float, figures)), label=name, **style)
    for axes in (loops, tasks):
        axes.set_xscale("log", base=2)
        axes.set_xticks(cores, map(str, cores))
        axes.set_xlabel("simulated cores")
        axes.grid(alpha=0.3)
        axes.legend(loc="upper left")
    loops.set_ylabel("simulated speed-up over one core")
    loops.set_ylim(0, 60)
    figure.savefig(path, metadata={"Date": None})


if __name__ == "__main__":
    main(sys.argv[1])
