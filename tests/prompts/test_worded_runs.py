"""Wordings from the command line to a run's identity, training, export and Predictor."""

import json
import shutil
from pathlib import Path

import pytest
import torch
import transformers as hf

import shotcaller as package
from shotcaller.commands.config.composing import Composer
from shotcaller.commands.config.inheriting import run_settings
from shotcaller.errors import ShotcallerError
from shotcaller.runs.planner import Planner
from tests.prompts.test_chat import BRACKETS

FILES = ("suite=files", "suite.dev=[dev.csv]", "suite.test=[test.csv]")
TRAINED = ("train_data=files", "train_data.path=train.csv", "trainer.max_epochs=1")
TITLED = r"prompt.template={title}: {input}\nIt is"
CRITIC = {
    "instruction": "Rate <b>the</b> ```film```.",
    "template": "{title}: {input}\nIt is",
    "labels": {"0": "bad", "1": "good (yes)"},
}


def write_task(name, title="Up"):
    rows = [f"{name} lamp {n},{title} {n % 7},{n % 3 % 2}" for n in range(24)]
    Path(f"{name}.csv").write_text("\n".join(["text,title,label", *rows]))


@pytest.fixture
def files(project, tokenizer_folder):
    """Three tasks, a named wording, and a tiny Llama with a chat template."""
    for name in ("train", "dev", "test"):
        write_task(name)
    Path("conf/wording").mkdir(parents=True)
    Path("conf/wording/critic.yaml").write_text(json.dumps(CRITIC))
    shutil.copytree(tokenizer_folder("llama"), "llama")
    Path("llama/chat_template.jinja").write_text(BRACKETS.replace("SYSTEM", "{{ m.content }}"))
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
    torch.manual_seed(0)
    config = hf.LlamaConfig(vocab_size=400, num_attention_heads=2, initializer_range=0.5, **sizes)
    hf.LlamaForCausalLM(config).save_pretrained("llama")


def plans(*words, command="train"):
    with Composer("config", Path("conf")) as composer:
        points = composer.sweep(["model.name=llama", *FILES, *TRAINED, *words])
    planner = Planner()
    plan = planner.training if command == "train" else planner.evaluation
    return [plan(run_settings(command, point)) for point in points]


def test_wordings_are_candidates_on_one_suite_with_the_same_episodes(files):
    found = plans(r"prompt.template=null,R, {input}\nS:", "prompt.labels={0:no,1:yes},{0:a,1:b}")
    assert len({plan.recipe for plan in found}) == len({plan.name for plan in found}) == 4
    assert len({plan.dev_suite for plan in found}) == 1
    assert all(plan.dev_episodes() == found[0].dev_episodes() for plan in found)
    assert r' prompt.template="R, {input}\nS:" prompt.labels={0:a,1:b} ' in found[3].name


def test_long_wordings_are_named_by_both_of_their_ends(files):
    start = "Here is a review of a film, from a newspaper: {input}. Its writer thinks that it is"
    one, other = plans(f"prompt.template={start} rather,{start} very")
    assert '="Here is a review of a f..' in one.name
    assert ' that it is rather" ' in one.name and ' that it is very" ' in other.name


@pytest.mark.slow
def test_a_file_gives_its_name_to_the_candidate_but_not_to_the_identity(files):
    shutil.copy("conf/wording/critic.yaml", "conf/wording/judge.yaml")
    critic, judge = plans("wording=critic,judge")
    labels = "prompt.labels={1: good (yes), 0: bad}"
    [typed] = plans(f"prompt.instruction={CRITIC['instruction']}", TITLED, labels)
    assert critic.name == "llama files:train.csv optim.lr=2e-05 wording=critic trainer.max_epochs=1"
    assert critic.fingerprint == judge.fingerprint == typed.fingerprint
    assert critic.recipe == judge.recipe == typed.recipe
    [changed] = plans("wording=critic", "prompt.labels.1=fine")
    assert " wording=critic prompt.labels={0:bad,1:fine} " in changed.name


def test_python_values_are_taken_as_they_are():
    wordings = ["a,b ${input} \\n", {"x y": "{input}'\""}, None]
    with Composer("config") as composer:
        points = composer.points(
            composer.valued({"prompt": {"labels": {0: "no"}}}, {"prompt.template": wordings})
        )
    assert [point.config["prompt"]["template"] for point in points] == wordings
    assert points[0].config["prompt"]["labels"] == {"0": "no"}


@pytest.mark.parametrize("edited", ["train", "dev", "test"])
def test_a_column_counts_only_where_a_template_reads_it(files, edited):
    before = plans("prompt.template={input}!,{title} {input}")
    write_task(edited, title="Down")
    unread, read = plans("prompt.template={input}!,{title} {input}")
    assert unread.fingerprint == before[0].fingerprint
    assert read.dev_suite == before[0].dev_suite
    assert read.fingerprint != before[1].fingerprint
    assert (read.recipe == before[1].recipe) == (edited == "test")


@pytest.mark.slow
def test_the_wording_of_a_test_task_does_not_decide_the_checkpoint(files):
    [bare], [test], [dev] = (
        plans(*w)
        for w in ([], ["prompt.template.test=T {input}"], ["prompt.template.dev=D {input}"])
    )
    assert bare.recipe == test.recipe != dev.recipe
    assert bare.measurement != test.measurement


@pytest.mark.slow
def test_the_chat_template_counts_only_when_it_is_used(files):
    plain, chat, auto = (plan.recipe for plan in plans("prompt.chat=false,true,auto"))
    assert plain != chat == auto
    Path("llama/chat_template.jinja").write_text(BRACKETS)
    after = [plan.recipe for plan in plans("prompt.chat=false,true")]
    assert after[0] == plain and after[1] != chat
    Path("llama/chat_template.jinja").unlink()
    assert plans("prompt.chat=auto")[0].recipe == plain


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (
            ["prompt.template={titel}"],
            r"task dev: prompt\.template cannot fill \{titel\}.*dev\.csv",
        ),
        ([TITLED, "train_data=starter", "train_data.path=null"], "no columns of a file"),
        (["prompt.labels={2: two}"], "'2', which is not a label"),
        (["prompt.instruction.tset=Go."], "did you mean test"),
        ([f"prompt.instruction={'Go. ' * 600}"], "llama cannot be prompted for dev: .*window=1024"),
        ([f"prompt.template.test={'Go. ' * 600}{{input}}"], "for test: .*leave an input no room"),
    ],
)
def test_planning_refuses_a_wording_that_does_not_suit(files, words, message):
    with pytest.raises(ShotcallerError, match=message):
        plans(*words)


def test_planning_counts_a_long_instruction_in_tokens(files):
    assert plans(f"prompt.instruction={'The lamp works. ' * 100}")


@pytest.mark.parametrize("template", ["{% for m in messages %}", "{{ messages[0].content }}"])
def test_planning_refuses_a_broken_chat_template_only_if_it_is_used(files, template):
    Path("llama/chat_template.jinja").write_text(template)
    assert plans("prompt.chat=false")
    with pytest.raises(ShotcallerError, match=r"llama cannot be prompted.*chat template fails"):
        plans("prompt.chat=auto")


def test_eval_accepts_the_wording_of_the_other_split(files):
    assert plans("prompt.instruction.dev=Go.", command="eval")


def test_tasks_shows_the_worded_prompt(files, shotcaller):
    words = ("model.name=llama", "prompt.chat=true", "prompt.k=0", "prompt.labels={0:bad,1:good}")
    out = shotcaller("tasks", "path=test.csv", TITLED, *words).out
    assert "<s>[INST] Up " in out and "\nIt is [/INST] " in out and "'0' as 'bad'" in out


@pytest.mark.slow
def test_a_trained_wording_is_exported_and_predicts_the_same(files, shotcaller):
    worded = ("--config-dir=conf", "wording=critic", "prompt.chat=true", "prompt.balanced=true")
    small = ("model.name=llama", "prompt.k=2", "eval.demo_seeds=[100]", "optim.lr=1e-2")
    run = shotcaller("train", *FILES, *TRAINED, *worded, *small).result
    assert shotcaller("export", f"run={run['run_id']}").code == 0
    folder = shutil.move("out", "exported")
    card = Path("exported/README.md").read_text()
    assert "wording=critic" in card and "````yaml\ninstruction: Rate <b>" in card

    [plan] = plans(*worded[1:], *small)
    [episode] = plan.fixed_episodes("test")
    logged = Path("mlruns/artifacts", run["run_id"], "artifacts/predictions/test.jsonl")
    rows = [json.loads(line) for line in logged.read_text().splitlines()]
    asked = [{"input": row.input, **row.columns} for row in episode.task.rows]
    demos = [{"input": row.input, "output": row.output, **row.columns} for row in episode.demos]
    predictor = package.Predictor(folder)
    losses = predictor.losses(asked, demos, ["0", "1"])
    assert losses == [pytest.approx(row["losses"], abs=1e-4) for row in rows]
    assert predictor.predict(asked, demos, ["0", "1"]) == [row["prediction"] for row in rows]

    again = shotcaller("eval", "model.name=exported", *FILES, "eval.demo_seeds=[100]")
    assert again.result["mean"] == run["test_mean"]
    other = shotcaller("eval", "model.name=exported", *FILES, "prompt.labels.1=fine").err
    assert 'prompt.labels={0:bad,1:fine} (not {0:bad,1:"good (yes)"})' in other


@pytest.mark.slow
def test_a_report_shows_a_file_by_its_name_and_a_typed_wording_as_text(files, shotcaller):
    data = ("suite=single", "suite.root=dev.csv", "model.name=llama", "trainer.max_epochs=0")
    swept = ("--config-dir=conf", "wording=bare,critic", r"prompt.template.dev=<i>{title}\n{input}")
    budget = ("selector=non_adaptive_fb", "selector.budget=4", "eval.demo_seeds=[100]")
    done = shotcaller("select", *data, *swept, *budget, "prompt.k=2")
    assert done.code == 0 and done.err.count("has a chat template") <= 1
    [effect] = shotcaller("report").result["effects"]
    assert "critic" in effect["level"] + effect["baseline"]
    page = next(Path("out").glob("*.html")).read_text()
    assert "&lt;i&gt;{title}" in page and "<i>{title}" not in page and "Rate " not in page


def test_predictor_takes_the_wording_of_the_task_that_it_is_told(files):
    templates, asked = {"a": "A {input}", "b": "B {input}"}, (["x"], [], ["bad", "good"])
    with pytest.raises(ShotcallerError, match="task= of a, b"):
        package.Predictor("llama", template=templates)
    chosen = package.Predictor("llama", template=templates, task="b").losses(*asked)
    assert chosen == package.Predictor("llama").losses(["B x"], *asked[1:])
    with pytest.raises(ShotcallerError, match="not a label"):
        package.Predictor("llama", labels={"neg": "awful"}).predict(*asked)
