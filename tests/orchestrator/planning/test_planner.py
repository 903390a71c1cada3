"""Sweep files and flags: what they expand to, and how mistakes are reported."""

import json
import shutil

import pytest

from lacuna.common.errors import InputError
from orchestrator.cli.run_flags import plan_run
from orchestrator.planning.planner import plan_sweep
from tests.support.commands import PLUGINS, ROOT
from tests.support.plans import attempts_of

MINIMAL = "testbeds: [tiny]\nmethods: [simnpo]\n"


@pytest.fixture
def plan(tmp_path):
    def plan(text, encoding="utf-8"):
        (tmp_path / "my sweep.yaml").write_bytes(text.encode(encoding))
        return plan_sweep(tmp_path / "my sweep.yaml")

    return plan


def ids(plan):
    return list(plan.specs)


def test_the_defaults(plan):
    made = plan(MINIMAL)
    assert [(each.field, each.seed) for each in made.manifest.trials] == [("email", 0)]
    assert list(made.manifest.scorers) == [
        "recall",
        "utility",
        "precision",
        "linkage",
        "relearn",
        "audit",
    ]
    assert made.manifest.objectives == ["forgetting", "precision"]
    assert made.manifest.require == {"retain": 0.9, "bystanders": 0.9, "utility": 0.9}
    assert (made.sweep.keep_weights, made.default_folder.name) == ("none", "my-sweep")


def test_the_grid_is_testbeds_by_parameters_by_seeds(plan):
    made = plan("""
        testbeds: [tiny, {use: small, ranks: 2, zero: 3}]
        seeds: [0, 1]
        methods:
          - use: simnpo
            params: {lr: {grid: [1e-4, 3e-4, 0.0003]}, beta: 10, steps: 40}
          - use: grad_diff
            localizer: {use: fisher_ratio, params: {share: {grid: [0.1, 0.3]}}}
        """)
    params = [json.loads(each.params) for each in made.manifest.trials]
    assert len(params) == 2 * 2 * (2 + 2)
    assert {each["lr"] for each in params if "beta" in each} == {1e-4, 3e-4}
    assert {each.get("localizer.share") for each in params} == {None, 0.1, 0.3}
    placements = {(a.testbed.name, str(a.placement)) for a in attempts_of(made)}
    assert placements == {("tiny", "1 rank, CPU, ZeRO-0"), ("small", "2 ranks, CPU, ZeRO-3")}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_reads_the_same_however_it_was_typed(plan, encoding):
    typed = """# café
        testbeds: tiny
        seeds: 010
        methods:
          - {use: simnpo, params: &shared {lr: 1E-5, steps: "5"}}
          - {use: grad_diff, localizer: fisher_ratio, params: {<<: *shared, steps: 6}}
        """.replace("\n", "\r\n")
    clean = """
        testbeds: [{use: tiny}]
        seeds: [10]
        methods:
          - {use: simnpo, params: {lr: 0.00001, steps: 5}}
          - {use: grad_diff, localizer: {use: fisher_ratio}, params: {lr: 0.00001, steps: 6}}
        """
    assert ids(plan(typed, encoding)) == ids(plan(clean))


def test_a_trials_id_follows_content_and_not_names_or_layout(plan, tiny_copy, tmp_path):
    first = ids(plan(MINIMAL))
    assert first == ids(plan("testbeds: [{use: my bed, zero: 2}]\nmethods: [simnpo]"))
    assert first == ids(plan("testbeds: tiny\nmethods: {use: simnpo, params: {beta: 10}}"))
    assert first == ids(plan_run({"use": "tiny"}, "simnpo", None, [], {}))
    for change in ("seeds: [1]", "field: phone", "dtype: float32"):
        assert first != ids(plan(MINIMAL + change))

    shutil.copy(ROOT / "examples" / "my_method.py", tmp_path / "methods.py")
    own = "testbeds: [tiny]\nmethods: ['./methods.py:CappedAscent']"
    before = ids(plan(own))
    with (tmp_path / "methods.py").open("a") as file:
        file.write("CappedAscent.helper = 1\n")
    assert before != ids(plan(own))


def with_params(text):
    return f"testbeds: [tiny]\nmethods: [{{use: simnpo, params: {text}}}]"


HUNDRED = f"{{grid: {list(range(1, 101))}}}"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "the file is empty"),
        ("- tiny", "expected keys with values"),
        ("testbeds: [tiny]", "methods: this key is required"),
        ("testbeds: []\nmethods: [simnpo]", "testbeds: must not be empty"),
        ("testbeds:\n\t- tiny", "line 2: YAML does not allow a tab"),
        ("name:\xa0a\n" + MINIMAL, "holds a non-breaking space"),
        (MINIMAL + "seed: [1]", "unknown key 'seed'; did you mean 'seeds'?"),
        (MINIMAL + "methods: [grad_diff]", "line 3: key 'methods' is repeated (first on line 2)"),
        (MINIMAL + "seeds: [-1]", "seeds[0]: input should be greater than or equal to 0"),
        (MINIMAL + "seeds: [yes]", "seeds[0]: input should be a valid integer"),
        (MINIMAL + "field: mail", "field: on tiny, unknown field 'mail'; did you mean 'email'?"),
        (MINIMAL + "scorers: [recal]", "scorers[0].use: unknown scorer 'recal'; did you mean"),
        (MINIMAL + "scorers: [recall, precision]", "require: no scorer of this sweep ranks by"),
        (
            MINIMAL + "objectives: [utility, utility]",
            "objectives: expected one or more metrics, each",
        ),
        (MINIMAL + "require: {retian: 0.5}", "did you mean 'retain'?"),
        (MINIMAL + "keep_weights: best", "keep_weights: input should be 'none', 'passed', 'front'"),
        ("testbeds: [tinny]\nmethods: [simnpo]", "testbeds[0]: unknown testbed 'tinny'; did you"),
        ("testbeds: [tiny, tiny]\nmethods: [simnpo]", "testbeds[1]: has the same content"),
        ("testbeds: [{use: tiny, zero: 4}]\nmethods: [simnpo]", "testbeds[0].zero: input should"),
        ("testbeds: [tiny]\nmethods: [simpo]", "methods[0].use: unknown method 'simpo'; did you"),
        ("testbeds: [tiny]\nmethods: ['no.py:X']", "No such file"),
        (
            "testbeds: tiny\nmethods: {use: rmu, params: {preset: paper}}",
            "block: the model's blocks are 0 to 1",
        ),
        (
            "testbeds: tiny\nmethods: {use: alphaedit, params: {last_block: 1}}",
            "must lie within 0 to 0",
        ),
        (
            "testbeds: tiny\nmethods: {use: npo, localizer: {use: layers, params: {pattern: mlp}}}",
            "methods[0].localizer.params: layers on tiny: pattern: 'mlp' matches no whole name",
        ),
        (f"testbeds: [tiny]\nmethods: ['{PLUGINS}:Nothin']", "did you mean 'Nothing'?"),
        (
            f"testbeds: [tiny]\nmethods: [{{use: '{PLUGINS}:Nothing', localizer: fisher_ratio}}]",
            "methods[0].localizer: only a loss method takes one",
        ),
        (with_params("{betta: 1}"), "methods[0].params: unknown key 'betta'; did you mean 'beta'?"),
        (with_params("{lr: {grid: [1e-4, -1]}}"), "methods[0].params.lr: input should be greater"),
        (with_params("{lr: .nan}"), "methods[0].params.lr: input should be a finite number"),
        (with_params("{steps: on}"), "methods[0].params.steps: true (a yes/no value)"),
        (with_params("{lr: {grid: []}}"), "methods[0].params.lr.grid: expected a list"),
        (with_params("{lr: {gird: [1]}}"), "did you mean 'grid'?"),
        (with_params("{lr: {log: [1, 2]}}"), "a grid search cannot sample 'log'"),
        (with_params(f"{{lr: {HUNDRED}, beta: {HUNDRED}, steps: {HUNDRED}}}"), "1,000,000 trials"),
    ],
)
def test_a_mistake_is_reported_with_its_file_key_and_cause(plan, text, message):
    with pytest.raises(InputError) as caught:
        plan(text)
    assert "my sweep.yaml: " in str(caught.value)
    assert message in str(caught.value)


def test_a_plugin_that_fails_to_import_is_reported_with_its_line(plan, tmp_path):
    (tmp_path / "mine.py").write_text("x = 1\nimport not_installed\n")
    with pytest.raises(InputError, match=r"mine\.py, line 2: ModuleNotFoundError"):
        plan("testbeds: [tiny]\nmethods: ['./mine.py:Mine']")


def test_without_the_mask_oracles_and_precision_are_refused(plan, tiny_copy):
    (tiny_copy / "mask.safetensors").unlink()
    blind = "testbeds: [my bed]\nmethods: [simnpo]\n"
    assert plan(blind).manifest.objectives == ["forgetting", "utility"]
    with pytest.raises(InputError, match=r"objectives: precision needs .*mask\.safetensors"):
        plan(blind + "objectives: [forgetting, precision]")
    with pytest.raises(InputError, match=r"methods\[0\]: an oracle needs the true mask"):
        plan("testbeds: [my bed]\nmethods: [oracle_grad]")


@pytest.mark.parametrize(
    ("localizer", "assignments", "message"),
    [
        (None, ["lr"], "--set lr: expected KEY=VALUE"),
        (None, ["lr=1", "lr=2"], "--set lr: given twice"),
        (None, ["lr=fast"], "--set lr: input should be a valid number"),
        (None, ["step=3"], "--set: unknown key 'step'; did you mean 'steps'?"),
        (None, ["localizer.share=1"], "--set localizer.share: give --localizer too"),
        ("fisher_ratio", ["localizer.share=2"], "--set localizer.share: input should be less"),
        ("fisher", [], "--localizer: unknown localizer 'fisher'; did you mean 'fisher_ratio'?"),
    ],
)
def test_a_mistake_in_a_flag_names_the_flag(localizer, assignments, message):
    with pytest.raises(InputError) as caught:
        plan_run({"use": "tiny"}, "simnpo", localizer, assignments, {})
    assert str(caught.value).startswith(message)


@pytest.mark.parametrize(
    ("testbed", "assignments", "others", "message"),
    [
        ({"use": "tinny"}, [], {}, "--testbed: unknown testbed"),
        ({"micro_batch": 0}, [], {}, "--micro-batch: input should be"),
        ({}, [], {"scorers": ["recall", "recal"]}, "--scorers: unknown scorer"),
        ({}, ["relearn.check_every=0"], {}, "--set relearn.check_every: input should be"),
        ({}, [], {"dtype": "int3"}, "--dtype: input should be"),
    ],
)
def test_each_flag_of_a_run_is_named_in_its_errors(testbed, assignments, others, message):
    with pytest.raises(InputError) as caught:
        plan_run({"use": "tiny"} | testbed, "simnpo", None, assignments, others)
    assert str(caught.value).startswith(message)
