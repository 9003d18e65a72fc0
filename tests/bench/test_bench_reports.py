"""Stored results: reading, joining, comparing and rendering. Nothing here measures."""

import json
import re
from html.parser import HTMLParser
from pathlib import Path

import pytest

from weavepy.bench import storage
from weavepy.bench.checking import leaves
from weavepy.bench.errors import BenchError
from weavepy.cli import main

SAMPLE = Path(__file__).with_name("results_v1.json")


@pytest.fixture
def document():
    return json.loads(SAMPLE.read_text())


@pytest.fixture
def save(tmp_path):
    def save(document, name="edited.json"):
        (tmp_path / name).write_text(json.dumps(document))
        return tmp_path / name

    return save


def bench(*words):
    return main(["bench", *map(str, words)])


def test_version_1_is_still_read():
    report = storage.read(SAMPLE)
    loss, loop = report.cases
    subject = loss.subject(2)
    assert (subject.median, subject.quartiles) == (0.0002, (0.00019, 0.00021))
    assert (subject.spread, subject.share_of_limit) == pytest.approx((0.1, 0.4))
    assert loss.best(2, "peer").contender == "jax"
    assert (loss.speed_up(2), loop.speed_up(2)) == pytest.approx((3, 1 / 3))


def test_version_1_is_still_written(document):
    assert json.loads(storage.dumps(storage.read(SAMPLE))) == document


@pytest.mark.parametrize(
    ("nbytes", "flops", "seconds"),
    [(8, 0, 1e-11), (8e6, 0, 8e-5), (1e10, 0, 0.2), (8e6, 4e9, 0.01)],
)
def test_the_limit_is_the_slower_of_memory_and_arithmetic(nbytes, flops, seconds):
    assert storage.read(SAMPLE).limits[0].least_seconds(nbytes, flops) == pytest.approx(seconds)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le"])
def test_a_file_saved_again_on_windows_reads_the_same(encoding, tmp_path):
    (tmp_path / "saved.json").write_text(SAMPLE.read_text(), encoding=encoding, newline="\r\n")
    assert storage.read(tmp_path / "saved.json") == storage.read(SAMPLE)


def test_unknown_keys_are_ignored(document, save):
    document["comment"] = document["cases"][0]["measurements"][0]["energy"] = 1
    assert storage.read(save(document)) == storage.read(SAMPLE)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b" \n", "is empty"),
        (SAMPLE.read_bytes()[:900], "not valid JSON"),
        (b"\x89PNG\r\n\x1a\n", "not valid JSON"),
        (b"[" * 1_000_000, "not valid JSON"),
        (b"[1]", "not written by `weavepy bench --json`"),
        (b'{"benchmarks": []}', "not written by `weavepy bench --json`"),
        (b'{"format": "weavepy-bench", "version": 2}', "version 2.*upgrade weavepy"),
        (b'{"format": "weavepy-bench", "version": "1"}', 'version must be a number.*"1"'),
        (b'{"format": "weavepy-bench", "version": 1}', "created is missing"),
    ],
    ids=range(9),
)
def test_an_unusable_file_is_named_with_the_cause(content, message, tmp_path, capsys):
    (tmp_path / "bad.json").write_bytes(content)
    assert bench("--load", tmp_path / "bad.json") == 2
    assert re.search(f"bad.json .*{message}", capsys.readouterr().err)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        *(("rounds", v) for v in ([], [0], [-1], [float("nan")], [1e999], ["1"], [True], 1, None)),
        ("threads", 1.5),
        ("role", "referee"),
        ("contender", 3),
    ],
)
def test_damage_is_located(key, value, document, save):
    document["cases"][1]["measurements"][0][key] = value
    with pytest.raises(BenchError, match=rf"damaged: cases\[1\]\.measurements\[0\]\.{key}"):
        storage.read(save(document))


def test_a_repeated_measurement_is_refused(document, save):
    document["cases"].append(document["cases"][0])
    with pytest.raises(BenchError, match="repeats"):
        storage.read(save(document))


def test_a_later_file_replaces_a_case_and_adds_thread_counts(document, save):
    loss, loop = document["cases"]
    loss["measurements"][0]["rounds"] = [0.0001]
    for measurement in loop["measurements"]:
        measurement["threads"] = 36
    loss, loop = storage.read_all([SAMPLE, save(document)]).cases
    assert (len(loss.measurements), loss.speed_up(2)) == (5, pytest.approx(6))
    assert loop.thread_counts == [2, 36]


def test_files_from_different_machines_are_not_joined(document, save):
    document["machine"]["cpus"] = 64
    with pytest.raises(BenchError, match="different machines"):
        storage.read_all([SAMPLE, save(document)])


@pytest.mark.parametrize(
    ("position", "change", "status", "verdict"),
    [
        (0, {}, 0, "same"),
        (0, {"rounds": [0.00022] * 5}, 0, "same"),
        (0, {"rounds": [0.00025] * 5}, 1, "slower"),
        (0, {"rounds": [0.0002, 0.0002, 0.0003, 0.0004, 0.0005]}, 0, "same"),
        (0, {"rounds": [0.0001] * 5}, 0, "faster"),
        (0, {"status": "missing", "rounds": []}, 1, "broken"),
        (1, {"rounds": [1.0]}, 0, "same"),
    ],
    ids=["equal", "in tolerance", "slower", "in the noise", "faster", "gone", "a peer is slower"],
)
def test_compare(position, change, status, verdict, document, save, capsys):
    document["cases"][0]["measurements"][position] |= change
    assert bench("--load", save(document), "--compare", SAMPLE) == status
    assert re.search(rf"loss 1Mi +weavepy .* {verdict}\n", capsys.readouterr().out)


def test_compare_judges_every_contender_where_there_is_no_subject(document, save):
    del document["cases"][0]["measurements"][0]
    document["cases"][0]["measurements"][0]["rounds"] = [0.006]
    assert bench("--load", save(document), "--compare", SAMPLE) == 1
    assert bench("--load", save(document), "--compare", SAMPLE, "--tolerance", 60) == 0


def test_comparing_unrelated_runs_is_an_error(document, save, capsys):
    for case in document["cases"]:
        case["size"] = "7"
    assert bench("--load", save(document), "--compare", SAMPLE) == 2
    assert "nothing to compare" in capsys.readouterr().err


def test_markdown_shows_wins_and_losses(tmp_path):
    assert bench("--load", SAMPLE, "--markdown", tmp_path / "table.md") == 0
    text = (tmp_path / "table.md").read_text()
    assert "| loss | 1Mi | 2 | 200 us | 10% | 1.00 ms | 40% | jax 600 us | 3.00x | flat-sum" in text
    assert "| 96, two copies | 2 | 24.0 ns | 0% | 30.0 ns |  | serial 8.00 ns | 0.33x |" in text
    assert "geometric mean 1.00x, worst 0.33x, behind in 1" in text


def test_stored_results_are_filtered_like_a_run(capsys):
    assert bench("c", "-s", "96", "--load", SAMPLE) == 0
    output = capsys.readouterr().out
    assert "c-loop" in output and "loss" not in output


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.links += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_reports_are_self_contained_and_names_stay_text(document, save, tmp_path, capsys):
    pytest.importorskip("matplotlib")
    name = '"><script>$\\x$|\x1b[2J\ud800</script>'
    loss = document["cases"][0]
    loss["workload"] = loss["size"] = loss["description"] = document["machine"]["cpu"] = name
    loss["measurements"][2]["contender"] = loss["measurements"][4]["detail"] = name
    files = {"--html": "page.html", "--markdown": "table.md", "--plot": "plot.png"}
    options = leaves([(option, tmp_path / file) for option, file in files.items()])
    assert bench("--load", save(document), *options) == 0

    page = Page((tmp_path / "page.html").read_text(encoding="utf-8"))
    assert "script" not in page.tags and '"><script>' in page.text
    assert [link.partition(",")[0] for link in page.links] == ["data:image/svg+xml;base64"] * 3
    rows = [row for row in (tmp_path / "table.md").read_text().splitlines() if row.startswith("|")]
    assert len({re.sub(r"\\.", "", row).count("|") for row in rows}) == 1
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
    assert "\x1b" not in capsys.readouterr().out


@pytest.mark.parametrize(
    ("option", "name", "message"),
    [
        ("--markdown", "absent/table.md", "there is no folder"),
        ("--markdown", ".", "it is a folder"),
        ("--markdown", "edited.json", "named twice"),
        ("--plot", "plot.bmp", "--plot"),
    ],
)
def test_a_bad_output_is_refused_before_any_is_written(
    option, name, message, document, save, tmp_path, capsys
):
    stored = save(document)
    assert bench("--load", stored, "--json", tmp_path / "new.json", option, tmp_path / name) == 2
    assert message in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == [stored]
    assert json.loads(stored.read_text()) == document
