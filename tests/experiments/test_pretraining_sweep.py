"""A sweep over pre-training seeds and rates, its probes, and its runs side by side."""

import csv
import json
import logging
import shutil

import numpy as np
import pytest
from scipy import stats

import bert_jax
from bert_jax.config import PATH
from bert_jax.errors import InputError
from bert_jax.experiments.experiment import Column, Experiment, Variant, load_experiment
from bert_jax.experiments.plan import Plan
from bert_jax.experiments.report import read_results
from bert_jax.experiments.report.csv_file import csv_file
from bert_jax.experiments.report.markdown import markdown as as_markdown
from bert_jax.experiments.sweep import check_sweep, sweep
from bert_jax.parts import Probe, key, register
from bert_jax.storage import files
from bert_jax.training.workdir import Workdir
from tests.support.runs import flat, in_process, micro_config, rows, snapshot, weights
from tests.support.searches import beir_folder
from tests.support.tasks import write_table

SHORT = {
    "train.steps": 4,
    "train.checkpoint_every": 2,
    "train.keep_every": 2,
    "curriculum.seq_lengths": (16,),
    "curriculum.fractions": (1.0,),
    "eval.batches": 1,
}
LOSS, RATES = Column("Loss", None, "mlm_loss"), (1e-9, 1e-2)
PLAIN, EAGER = Variant("Plain"), Variant("Eager", {"train.warmup": 0})


def experiment(corpus, data=(), **fields):
    usual = {"columns": [LOSS], "variants": [PLAIN, EAGER], "pretrain_seeds": 3}
    usual["pretrain"] = micro_config(None, SHORT | {"train.learning_rate": RATES[1]})
    return Experiment("Rates", **usual | fields, data={"corpus": str(corpus), **dict(data)})


def reported(*workdirs):
    """The Markdown and the CSV's lines. The page would take seconds to draw."""
    results = read_results([*map(files.as_path, workdirs)])
    return as_markdown(results), list(csv.DictReader(csv_file(results).splitlines()))


@pytest.fixture(scope="module")
def swept(corpus, tmp_path_factory):
    """The workdir, and each variant's runs in the order of their seeds."""
    workdir, plan = tmp_path_factory.mktemp("rates"), Plan(experiment(corpus))
    sweep(plan, workdir, "table")
    folders = [workdir / "runs" / trial.run for trial in plan.trials]
    return workdir, folders[:3], folders[3:]


@pytest.fixture
def copy(swept, tmp_path):
    return shutil.copytree(swept[0], tmp_path / "copy")


def test_the_report_pairs_the_pretraining_seeds(swept, copy):
    plain, eager = ([rows(run)[-1]["heldout_mlm_loss"] for run in runs] for runs in swept[1:])
    markdown, (_, line) = reported(copy)
    test = stats.ttest_rel(eager, plain)
    interval = [float(line[f"difference_{end}"]) for end in ("from", "to")]
    assert interval == pytest.approx(test.confidence_interval())
    assert line["decided"] == str(test.pvalue < 0.05) and line["pretraining_seeds"] == "3"
    noise = np.var([plain, eager], axis=1, ddof=1).mean() ** 0.5
    assert f" | {abs(np.mean(eager) - np.mean(plain)) / noise:.1f} |" in markdown
    cost = [float(line[name]) for name in ("weights", "tokens", "flops")]
    assert cost == [weights(swept[2][0]).size, 4 * 8 * 16, rows(swept[2][0])[-1]["flops"]]

    for run in (swept[1][0], swept[2][1]):  # Each keeps two seeds, and they share one.
        shutil.rmtree(copy / "runs" / run.name)
    markdown, (_, line) = reported(copy)
    assert float(line["difference"]) == pytest.approx(eager[2] - plain[2])
    assert "nothing about pre-training can be decided" in markdown and not line["difference_to"]


def test_a_grid_searches_a_pretraining_key_for_the_lowest_loss(swept, copy, corpus):
    columns = [Column("Perplexity", None, "mlm_perplexity"), LOSS]
    fields = {"variants": [PLAIN], "pretrain_seeds": 1, "columns": columns}
    plan = Plan(experiment(corpus, **fields, grid={"pretrain.train.learning_rate": RATES}))
    sweep(plan, copy, "table")
    slow, fast = (Workdir(copy / "runs" / name).outcome()["mlm_loss"] for name in plan.runs)
    markdown, lines = reported(copy)
    assert fast < slow and float(lines[1]["mean"]) == fast and lines[1]["runs"] == swept[1][0].name
    assert {line["setting"] for line in lines} == {"pretrain.train.learning_rate=0.01"}
    assert f"| Plain | 1e-09 | {np.exp(slow):.3f} | {slow:.3f} |" in markdown


def test_each_point_of_a_pretraining_grid_is_fine_tuned_and_gets_equal_flops():
    flags = {"grid.pretrain.model.num_layers": "1, 2", "grid.train.batch_size": "8,16"}
    table = load_experiment("later_objectives:mini", flags | {"seeds": "1"})
    table.variants, table.columns = table.variants[:1], table.columns[2:3]
    plan = Plan(table)
    found = []
    for trial in plan.trials:
        parent, child = plan.runs[trial.pretraining].config, plan.runs[trial.run].config
        assert [*trial.setting.values()] == [parent.model.num_layers, child.train.batch_size]
        found.append(parent.train.steps)
    assert found[0] == found[1] > found[2] == found[3] == table.pretrain.train.steps


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ({"pretrain.train.warmup": (1, 2)}, "'Eager': train.warmup is set, and is in the grid too"),
        ({"pretrain.masking.rate": (0.1, 0.4)}, "Loss, cannot choose .* differ in masking.rate"),
        ({"pretrain.train.steps": (4, 4)}, "a value twice"),
        ({"train.learning_rate": RATES}, "write grid.pretrain.train.learning_rate"),
    ],
)
def test_a_grid_that_cannot_be_searched_is_refused(grid, message):
    with pytest.raises(InputError, match=message):
        Plan(experiment(None, grid=grid))


def test_the_mlm_probe_chooses_among_lengths_only_at_a_length_of_its_own():
    def plan(keys):
        grid = {"pretrain.curriculum.seq_lengths": [(16,), (32,)]}
        column = Column("Loss", "probe:mlm", "standard_mlm_loss", keys)
        return Plan(experiment(None, columns=[column], grid=grid, pretrain_seeds=1))

    assert len(plan({"eval.mlm.length": 16}).runs) == 4
    with pytest.raises(InputError, match=r"differ in eval\.mlm\.length"):
        plan({})


def test_runs_side_by_side(swept, copy, capsys):
    a, b = (copy / "runs" / run.name for run in (swept[1][0], swept[2][1]))
    _, result = in_process(capsys, "report", f"--workdir={a},{b}")
    markdown = (a / "comparison/report.md").read_text()
    assert result["output"] == str(a / "comparison/report.html")
    header, _, first, second = markdown.partition("that differ\n\n")[2].splitlines()
    assert set(header.strip("| ").split(" | ")) == {"seed", "train.warmup"}
    assert a.name in first and b.name in second and "cannot be compared" not in markdown
    [results] = read_results([files.as_path(a), files.as_path(b)])
    tokens, flops, seconds = (f.lines[b.name] for f in results.figures if f.title == "loss")
    assert tokens == [(128 * row["step"], row["loss"]) for row in rows(b)]
    assert flops[-1][0] == rows(b)[-1]["flops"]
    # A step's own tokens are at least half of its 128 positions.
    at_most = sum(128 / row["tokens_per_second"] for row in rows(b))
    assert at_most / 2 < seconds[-1][0] <= at_most * 1.001
    for other, message in ((a, "twice"), (copy, "is a sweep"), (copy / "x", "neither a run")):
        assert message in in_process(capsys, "report", f"--workdir={a},{other}")[1]


def test_losses_on_other_text_or_other_rows_are_not_compared(swept, copy, unbroken):
    a = copy / "runs" / swept[1][0].name
    assert "they differ in the row length" in reported(a, unbroken)[0]
    for run in swept[2]:  # as if the variant had a corpus of its own
        b = copy / "runs" / run.name
        record, config = (json.loads((b / f"{n}.json").read_text()) for n in ("run", "config"))
        record["fingerprints"]["data.path"] = config["data"]["path"] = "books"
        (b / "run.json").write_text(json.dumps(record))
        (b / "config.json").write_text(json.dumps(config))
    assert "they differ in the held-out text" in reported(a, b)[0]
    markdown, (_, line) = reported(copy)
    assert "| Eager | not comparable |" in markdown and not line["difference"]


def define_norm(power=1, has_fingerprint=True):
    """A probe whose score is the weights' norm, times the number in its file."""

    @register("norm")
    class Norm(Probe):
        path: str | None = key(None, PATH, "")

        def read(self):
            self.factor = float(files.as_path(self.path).read_text())

        def check(self, module, tokenizer):
            if self.factor < 0:
                raise InputError("it does not suit.")

        def fingerprint(self):
            return str(self.factor) if has_fingerprint else ""

        def scores(self, bert):
            logging.getLogger(__name__).info("Scored.")
            return {"size": self.factor * np.linalg.norm(flat(bert.params)) ** power}


@pytest.mark.long
def test_a_search_is_a_column(swept, copy, corpus, tmp_path):
    folder, column = beir_folder(tmp_path / "beir"), Column("A", "probe:retrieval", "ndcg_at_10")
    fields = {"variants": [PLAIN], "pretrain_seeds": 1, "columns": [column]}
    sweep(Plan(experiment(corpus, {"retrieval": str(folder)}, **fields)), copy, "table")
    expected = bert_jax.load(copy / "runs" / swept[1][0].name).evaluate("retrieval", folder)
    assert float(reported(copy)[1][0]["mean"]) == pytest.approx(expected["ndcg_at_10"])


def test_a_probe_is_scored_once_on_the_stored_steps(swept, copy, corpus, tmp_path, caplog):
    caplog.set_level("INFO")
    file, (run, other, _) = tmp_path / "factor", (copy / "runs" / r.name for r in swept[1])
    fields = {"variants": [PLAIN, Variant("Early", step=2)], "pretrain_seeds": 1}
    fields["columns"] = [Column("Norm", "probe:norm", "size")]

    def swept_again(factor):
        """How many checkpoints were scored, and the column."""
        file.write_text(str(factor))
        caplog.clear()
        sweep(Plan(experiment(corpus, {"norm": str(file)}, **fields)), copy, "table")
        return caplog.text.count("Scored."), [float(x["mean"] or 0) for x in reported(copy)[1]]

    before = snapshot(copy / "runs")
    norms = np.array([np.linalg.norm(weights(run, step)) for step in (4, 2)])
    define_norm()
    assert swept_again(1) == (2, pytest.approx(norms))
    assert swept_again(1) == (0, pytest.approx(norms))
    assert swept_again(3) == (2, pytest.approx(3 * norms))
    define_norm(power=2)
    assert swept_again(1) == (2, pytest.approx(norms**2))
    assert snapshot(copy / "runs") == before

    shutil.rmtree(run / "checkpoints/2")  # as if the run had been made again
    shutil.copytree(other / "checkpoints/2", run / "checkpoints/2")
    assert "| Early | none, 1 unfinished |" in reported(copy)[0]
    assert swept_again(1) == (1, pytest.approx([norms[0] ** 2, (weights(other, 2) ** 2).sum()]))

    assert swept_again(-1) == (0, [0, 0]) and "has no Norm: it does not suit" in reported(copy)[0]
    define_norm(has_fingerprint=False)
    assert swept_again(1)[0] == swept_again(1)[0] == 2


def test_a_built_in_probe_scores_a_given_model(unbroken, bert, tmp_path):
    pairs = [("the old owl", "owl old the"), ("a river", "river river"), ("owl", "the")]
    file = write_table(tmp_path / "a.csv", ("sentence_good", "sentence_bad"), pairs)
    column = Column("Pairs", "probe:minimal_pairs", "probability", {"eval.minimal_pairs.limit": 2})
    table = Experiment("", [column], [PLAIN], init_from=str(unbroken), data={"blimp": str(file)})
    assert sweep(Plan(table), tmp_path / "sweep", "table") == {"runs": []}
    good, bad = bert.score([text for pair in pairs[:2] for text in pair]).reshape(2, 2).T
    [line] = reported(tmp_path / "sweep")[1]
    assert float(line["mean"]) == pytest.approx(100 * np.mean(1 / (1 + np.exp(bad - good))), 1e-4)


@pytest.mark.parametrize(
    ("column", "data", "message"),
    [
        (("probe:pos", "accuracy"), {}, "needs --config.data.ud. .* --config.skip=pos"),
        (("probe:minimal_pairs", "accuracy"), {"blimp": "nowhere.csv"}, "nowhere.csv"),
        (("probe:poss", "accuracy"), {}, "There is no eval.probes 'poss'"),
        (("probe:pos", "accuracy", {"train.steps": 1}), {}, "These do: eval.pos.path"),
    ],
)
def test_a_probe_is_checked_before_anything_trains(corpus, tmp_path, column, data, message):
    table = experiment(corpus, data, columns=[Column("P", *column)], pretrain_seeds=1)
    for verb, argument in ((sweep, "table"), (check_sweep, "all")):
        with pytest.raises(InputError, match=message):
            verb(Plan(table), tmp_path / "new", argument)
    assert not (tmp_path / "new").exists()
