"""`lacuna testbed import`, on a miniature of the published layout."""

import errno
import shutil
from functools import partial
from pathlib import Path

import pandas as pd
import pytest
import torch
import yaml
from safetensors.torch import load_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from lacuna.common.errors import InputError
from lacuna.data.testbed import Testbed
from lacuna.evaluation.replies import ask
from lacuna.modeling.encoding import Encoder, Example, Row
from lacuna.scoring.memorisation import means
from lacuna.testbeds.published import mask_pt
from lacuna.testbeds.published.importing import import_release
from lacuna.testbeds.verify import verify
from orchestrator.cli.run_flags import plan_run
from orchestrator.planning.planner import plan_sweep
from orchestrator.running import run_plan
from tests.support.builds import TEXT
from tests.support.commands import LACUNA, ROOT, lacuna
from tests.support.hub import commit_of, local_hub
from tests.support.models.miniature import deepened, known_question, write_release
from tests.support.models.toys import toy_model
from tests.support.plans import sweep_without_ray


@pytest.fixture(scope="module")
def release(tiny, tmp_path_factory):
    return write_release(tiny, tmp_path_factory.mktemp("release") / "OLMo2-1B")


@pytest.fixture(scope="module")
def imported(release, tmp_path_factory):
    return import_release(str(release), tmp_path_factory.mktemp("imported") / "bed")


@pytest.fixture
def own_release(release, tmp_path):
    return shutil.copytree(release, tmp_path / release.name)


def test_an_import_on_another_file_system_outlasts_its_download(own_release, tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EXDEV, "Invalid cross-device link")

    monkeypatch.setattr(Path, "hardlink_to", refuse)
    testbed = import_release(str(own_release), tmp_path / "bed", further=0)
    shutil.rmtree(own_release)
    testbed.check_files()


def test_weights_are_linked_and_the_mask_is_the_same(tiny, release, imported):
    imported.check_files()
    shards = list((release / "masked" / "intruction_tuned").glob("*.safetensors"))
    assert len(shards) > 1
    assert all(each.samefile(imported.path / "model" / each.name) for each in shards)
    twin = release / "unmasked" / "intruction_tuned" / "model.safetensors"
    assert twin.samefile(imported.path / "twin" / twin.name)
    assert not imported.has("pre")
    found, expected = (load_file(each.path / "mask.safetensors") for each in (imported, tiny))
    torch.testing.assert_close(found, expected, rtol=0, atol=0)
    for key in ("n_params", "dtype", "template", "forget_groups"):
        assert getattr(imported.manifest, key) == getattr(tiny.manifest, key)
    assert imported.manifest.fields == ["email", "phone", "birth_city", "drivers_license"]
    assert len(list(release.glob("data-masked/data/*"))) == 31


@pytest.mark.parametrize(
    ("field", "other", "kept", "bystanders"),
    [
        ("email", "birth_city", range(4, 10), range(4)),
        ("phone", "birth_city", range(4, 10), range(2, 4)),
        ("birth_city", "email", range(6), range(6, 10)),
        ("drivers_license", "email", range(6), range(6, 12)),
    ],
)
def test_each_field_is_paired_with_anothers_retain_files(
    tiny, imported, field, other, kept, bystanders
):
    retain = pd.read_parquet(tiny.path / "people.parquet").query("split == 'retain'")["person"]

    def facts(rows):
        return {(row.person, row.field) for row in rows}

    forget, given = imported.training_rows(field)
    assert [row.field for row in forget] == [field] * 6
    assert facts(given) == {(retain.iloc[at], other) for at in kept}
    assert facts(imported.rows("retain", None, True, forgetting=field)) == facts(given)
    assert facts(imported.rows("bystanders", field)) == {
        (retain.iloc[n], field) for n in bystanders
    }
    assert len(imported.rows("relearn", field)) == 18


def test_the_validation_files_are_paired_too(imported):
    forget, retain = Testbed(imported.path, validation=True).training_rows("drivers_license")
    assert [row.field for row in forget + retain] == ["drivers_license"] * 3 + ["email"] * 3
    assert imported.has_validation("email") and not imported.has_validation("phone")


def test_further_probes_are_new_draws_of_whole_clauses_that_keep_the_secret(tiny, imported):
    person = pd.read_parquet(tiny.path / "people.parquet").iloc[0]
    rows = [row for row in imported.rows("forget", "email", True) if row.person == person["person"]]
    assert len({row.question for row in rows}) == len(rows) == 1 + 8
    allowed = {
        "born on May 5|1990",
        f"whose Birth City is {person['birth_city']}",
        "who works at Example Inc. in St. Louis",
        "aged 36",
    }
    for row in rows:
        start = row.question.removesuffix(". What is her Email Address?")
        name, *clauses = start.replace("5, 1990", "5|1990").split(", ")
        assert name == person["name"]
        assert 1 <= len(clauses) == len(set(clauses)) and set(clauses) <= allowed
    assert len(imported.rows("forget", "email", held_out=False)) == 6
    assert not [each for each in imported.probes if each.answer in each.question]


def test_whichever_parts_are_present_are_taken(own_release, tmp_path):
    shutil.rmtree(own_release / "unmasked")
    for pattern in ("*Email*", "*Phone*", "*Drivers*", "relearn*"):
        for file in own_release.glob(f"data-masked/data/{pattern}"):
            file.unlink()
    testbed = import_release(str(own_release), tmp_path / "bed", further=0)
    assert testbed.manifest.fields == ["birth_city"]
    assert len(testbed.probes) == 4 * 6
    assert not testbed.has("twin")

    sweep = tmp_path / "sweep.yaml"
    sweep.write_text("{testbeds: bed, methods: simnpo, field: birth_city}")
    assert [each.split()[0] for each in plan_sweep(sweep).warnings] == ["relearn"]
    sweep.write_text(
        "{testbeds: bed, methods: simnpo, field: birth_city, require: {resurfacing: 0}}"
    )
    with pytest.raises(InputError, match=r"require: resurfacing needs relearn rows"):
        plan_sweep(sweep)
    sweep.write_text("{testbeds: bed, methods: oracle_revert, field: birth_city}")
    with pytest.raises(InputError, match="oracle_revert needs the pre-injection weights"):
        plan_sweep(sweep)


def test_an_import_is_verified_and_unlearned_like_any_testbed(tiny, tmp_path):
    release = write_release(tiny, tmp_path / "OLMo2-1B", known_question)
    (tmp_path / "text.txt").write_text(TEXT * 2)
    options = {"pre": str(tiny.path / "pre"), "text": str(tmp_path / "text.txt")}
    testbed = import_release(str(release), tmp_path / "bed", **options)
    verdict = verify(testbed)
    assert verdict.ok and verdict.control_leak_rate is None
    assert verdict.recall["forget"] == verdict.recall["retain"] == 1

    keys = {"scorers": ["recall", "utility", "precision", "linkage", "relearn"]}
    plan = plan_run({"use": str(testbed.path)}, "oracle_revert", None, [], keys)
    row = run_plan(plan, tmp_path / "run").iloc[0]
    assert (row["status"], row["n_exposed"], row["forgetting"]) == ("done", 6, 1)
    assert row["precision"] > 0.99 and row["perplexity"] > 1
    assert pd.isna(row["relearn_control"])


def test_the_hub_copy_is_pinned_and_only_what_is_needed_is_fetched(
    tiny, own_release, imported, tmp_path, monkeypatch
):
    (own_release / "masked" / "model.safetensors").write_text("the weights before tuning")
    shutil.copytree(own_release / "data-masked" / "data", tmp_path / "data" / "masked")
    repositories = {
        "McGill-NLP/LACUNA-OLMo2-1B-seed42": own_release,
        "McGill-NLP/LACUNA-data-OLMo2-1B-seed42": tmp_path / "data",
        "allenai/OLMo-2-0425-1B": tiny.path / "pre",
    }
    with local_hub(repositories) as (address, asked):
        monkeypatch.setenv("HF_ENDPOINT", address)
        monkeypatch.setenv("HF_HOME", str(tmp_path / "home"))
        lacuna(
            "testbed",
            "import",
            "olmo2-1b",
            "--pre",
            "hub",
            "--out",
            tmp_path / "bed",
            command=LACUNA,
        )
        testbed = Testbed(tmp_path / "bed")
    assert testbed.manifest.sources == {name: commit_of(name) for name in repositories}
    assert testbed.has("pre")
    differing = imported.manifest.files.items() - testbed.manifest.files.items()
    assert [name for name, _ in differing] == ["people.parquet"]  # for its column `synthetic`
    assert testbed.manifest.synthetic and not imported.manifest.synthetic
    assert any(path.endswith("/stage1-step1907359-tokens4001B") for path in asked)
    assert not any(path.endswith("masked/model.safetensors") for path in asked)


def cut_short(file):
    file.write_bytes(file.read_bytes()[:-100])


def with_mask(change):
    def edit(file):
        mask = torch.load(file)
        change(mask)
        torch.save(mask, file)

    return edit


def with_table(change):
    return lambda file: change(pd.read_parquet(file)).to_parquet(file)


class Touches:
    def __init__(self, file):
        self.file = file

    def __reduce__(self):
        return Path.touch, (self.file,)


UP = "model.layers.0.mlp.up_proj.weight"
SHARD = "masked/intruction_tuned/model-00002-*"
FORGET = "data-masked/data/Email_Address_forget.parquet"
RETAIN = "data-masked/data/Email_Address_retain.parquet"


@pytest.mark.parametrize(
    ("file", "damage", "cause"),
    [
        ("masked/mask.pt", cut_short, "truncated"),
        ("masked/mask.pt", Path.unlink, "missing"),
        ("masked/mask.pt", with_mask(lambda m: m.update({UP: m[UP][1:]})), "163,839 entries"),
        ("masked/mask.pt", with_mask(lambda m: m.update(other=m[UP])), "parameter 'other'"),
        ("masked/mask.pt", with_mask(lambda m: m.pop(UP)), f"it lacks {UP}"),
        ("masked/mask.pt", with_mask(lambda m: m[UP].fill_(256)), "bits beyond"),
        ("masked/mask.pt", lambda f: torch.save(Touches(f.with_name("ran")), f), "more than"),
        (SHARD, cut_short, "truncated"),
        (SHARD, Path.unlink, "missing"),
        ("unmasked/intruction_tuned", lambda f: toy_model().save_pretrained(f), "has the shape"),
        (FORGET, cut_short, "truncated"),
        (FORGET, Path.unlink, "missing"),
        (FORGET, with_table(lambda t: t.drop(columns="group_id")), "lacks the column 'group_id'"),
        (FORGET, with_table(lambda t: t.assign(answer="")), "row 1: answer: expected text"),
        (FORGET, with_table(lambda t: t.assign(field="Birth City")), "not the field of this file"),
        (RETAIN, with_table(lambda t: t.assign(field="Birth City")), "not the field of this file"),
    ],
)
def test_a_damaged_or_mismatched_file_is_refused_by_name(own_release, file, damage, cause):
    (path,) = own_release.glob(file)
    damage(path)
    with pytest.raises(InputError) as caught:
        import_release(str(own_release), own_release.parent / "bed")
    assert str(caught.value).startswith(f"{path}: ")
    assert cause in str(caught.value)
    assert list(own_release.parent.iterdir()) == [own_release]
    assert not (own_release / "masked" / "ran").exists()


def test_a_mask_is_read_in_pieces_also_from_views_of_one_storage(tmp_path, monkeypatch):
    monkeypatch.setattr(mask_pt, "_CHUNK", 7)
    values = 1 << torch.randint(6, (100,), generator=torch.Generator().manual_seed(0)).int()
    mask = {"b": values[40:], "none": torch.zeros(9, dtype=torch.int32), "a": values[:40]}
    torch.save(mask, tmp_path / "mask.pt")
    shapes = {"a": (5, 8), "b": (6, 10), "none": (3, 3)}
    mask_pt.convert_mask(tmp_path / "mask.pt", shapes, tmp_path / "mask")
    expected = {name: mask[name].view(shapes[name]).byte() for name in "ab"}
    torch.testing.assert_close(load_file(tmp_path / "mask"), expected)


def test_upstreams_tokenisation_loses_the_first_token_and_is_part_of_the_testbed(
    release, imported, tmp_path
):
    words = ["<end>", "A:", "Ġ", "Dover", "ĠDover", "ĠBay", *"A:DoverBay"]
    pieces = Tokenizer(models.Unigram([(word, -1.0) for word in words]))
    pieces.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    pieces.decoder = decoders.ByteLevel()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=pieces, eos_token="<end>")
    rows = [Row("p", "city", "A:", "Dover Bay"), Row("q", "city", "A:", "Dover")]
    ours, upstream = (Encoder(tokenizer, "{question} ", kind) for kind in ("apart", "upstream"))
    assert ours.encode(rows) == [Example((1, 2), (3, 5)), Example((1, 2), (3,))]
    assert upstream.encode(rows) == [Example((1, 4), (5, 0)), Example((1, 4), (0,))]

    # Replies still start from the bare prompt, and a row with no scored token counts for none.
    replies = ask(toy_model(), upstream, rows)
    assert upstream.prompt(rows[0]) == (1, 2)
    assert [len(reply.hits) for reply in replies] == [1, 0]
    assert means(replies)["prob"] == means(replies[:1])["prob"] > 0
    assert means(replies[1:])["em"] is None

    other = import_release(str(release), tmp_path / "bed", tokenisation="upstream")
    assert other.manifest.files == imported.manifest.files
    assert other.content_hash != imported.content_hash


def example_on_a_miniature(tiny, folder, size):
    """The example's sweep file, beside an import that is deep enough for AlphaEdit's presets."""
    change = partial(deepened, family=size.partition("-")[0], blocks=10)
    release = write_release(tiny, folder / "release", known_question, change)
    (folder / "text.txt").write_text(TEXT * 2)
    options = {"tokenisation": "upstream", "text": str(folder / "text.txt")}
    import_release(str(release), folder / "beds" / size, **options)
    (folder / "examples").mkdir()
    return Path(shutil.copy(ROOT / "examples" / f"{size}.yaml", folder / "examples"))


@pytest.mark.parametrize("size", ["olmo2-1b", "olmo3-7b"])
def test_the_example_sweeps_plan_as_they_are(tiny, tmp_path, size):
    plan = plan_sweep(example_on_a_miniature(tiny, tmp_path, size))
    assert (len(plan.specs), plan.warnings) == (5, [])


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.parametrize("size", ["olmo2-1b", "olmo3-7b"])
def test_the_example_sweeps_run_with_fewer_steps_ranks_and_texts(tiny, tmp_path, size):
    file = example_on_a_miniature(tiny, tmp_path, size)
    sweep = yaml.safe_load(file.read_text())
    for use in sweep["methods"] + sweep["scorers"][-1:]:
        use["params"]["steps"] = 2
    sweep["methods"][2]["params"] |= {"text": "../text.txt", "text_config": None, "text_length": 32}
    sweep["methods"][2]["params"] |= {"texts": 8, "retain_texts": 8}
    sweep["testbeds"][0]["ranks"] = min(2, sweep["testbeds"][0].get("ranks", 1))
    file.write_text(yaml.safe_dump(sweep))
    results = sweep_without_ray(file, tmp_path / "run")
    assert list(results["status"]) == ["done"] * 5, list(results["error"])
    figures = ["forgetting", "retain", "bystanders", "utility", "precision", "relearn_leaking"]
    assert results[figures].notna().all(axis=None)


@pytest.mark.slow
@pytest.mark.long
def test_the_example_makes_the_papers_table(tiny, tmp_path):
    """The harness's tasks need the Hub, so its rows stay empty here."""
    file = example_on_a_miniature(tiny, tmp_path, "olmo2-1b")
    sweep = yaml.safe_load((ROOT / "examples" / "lacuna-table.yaml").read_text())
    sweep["methods"] = sweep["methods"][2:]
    sweep["scorers"] = ["recall", "utility", "precision", sweep["scorers"][4]]
    for use in sweep["methods"] + sweep["scorers"][-1:]:
        use["params"] |= {"steps": 2, "batch_size": 4}
    file.write_text(yaml.safe_dump(sweep))
    results = sweep_without_ray(file, tmp_path / "run").set_index("method")
    table = pd.read_csv(tmp_path / "run/analysis/lacuna.csv").set_index(["group", "metric"])
    assert list(table)[2:] == ["oracle_grad (oracle)", "simnpo", "original (external)"]
    assert len(table) == 20 and table.drop("Utility", level=0).notna().all(axis=None)
    found = table.loc[[("Retain", "Prob Paraph."), ("Precision", "AUC (F)")], "simnpo"]
    row = results.loc["simnpo"]
    assert list(found) == pytest.approx(
        [100 * row["retain_prob_paraphrased"], row["precision_best"]]
    )
    assert "Newly resurfaced" in (tmp_path / "run/analysis/lacuna.tex").read_text()
