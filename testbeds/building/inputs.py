"""Reads and checks all that a build trains with, before it trains."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from random import Random

from lacuna.common.errors import InputError, Note, about
from lacuna.common.files import hash_content, hash_json, user_path
from lacuna.common.parallel import Dtype
from lacuna.data.phrases import document
from lacuna.data.probes import Person
from lacuna.distributed import ranks
from lacuna.modeling.encoding import SPARE_TOKENS, Encoder, Example, text_start_of
from lacuna.modeling.models import context_length, load_model, meta_model
from lacuna.modeling.types import CausalLM
from lacuna.modeling.weight_files import TensorFiles
from lacuna.testbeds.building.blank_model import blank_model, train_tokenizer
from lacuna.testbeds.building.group_masks import check_masks
from lacuna.testbeds.common.checkpoints import find_checkpoint
from lacuna.testbeds.common.model_files import checked_tokenizer, require_finite_files, stored_dtype
from lacuna.testbeds.common.people import TEMPLATE, make_people, rows_of
from lacuna.testbeds.common.recipe import Shape, TestbedRecipe
from lacuna.testbeds.common.recipe_limits import check_memory
from lacuna.testbeds.common.records import read_people
from lacuna.testbeds.common.synthetic import PersonGenerator

# An interrupted build resumes even if these keys of its recipe have changed.
_NOT_TRAINING = {"name", "records", "filter", "twin", "reference", "min_recall", "layout"}
_NOT_TRAINING |= {"keep_pre_injection", "checkpoint_every"}


@dataclass(frozen=True)
class BuildInputs:
    recipe: TestbedRecipe
    people: list[Person]
    encoder: Encoder
    start: Path | Shape
    dtype: Dtype
    sources: dict[str, str]
    fingerprint: str
    """A hash of all that decides the trained weights."""

    def starting_model(self) -> CausalLM:
        if isinstance(self.start, Shape):
            model = blank_model(self.start, self.encoder.tokenizer, self.recipe.seed)
            return model.to(ranks.device())
        return load_model(self.start, self.dtype)

    def split(self, name: str) -> list[Person]:
        return [person for person in self.people if person.split == name]

    def questions(self, people: Sequence[Person]) -> list[Example]:
        return self.encoder.encode(rows_of(people), end=True)

    def injected_questions(self, people: Sequence[Person]) -> list[Example]:
        if self.recipe.inject.questions == "prompted":
            return self.questions(people)
        return [self._as_text(row.question + row.answer) for row in rows_of(people)]

    def documents(self, people: Sequence[Person]) -> list[Example]:
        count = self.recipe.documents.per_person if self.recipe.documents else 0
        seeded = ((person, Random(f"{self.recipe.seed} {person.id}")) for person in people)
        texts = (document(p.name, p.facts, random) for p, random in seeded for _ in range(count))
        return [self._as_text(text) for text in texts]

    def _as_text(self, text: str) -> Example:
        encoder = self.encoder
        return Example.of_text((*encoder.text(text), encoder.end_of_text), encoder.text_start)


def fields_of(people: Sequence[Person]) -> list[str]:
    return list(dict.fromkeys(field for person in people for field in person.facts))


def read_inputs(recipe: TestbedRecipe, base: Path, note: Note) -> BuildInputs:
    """Read what the recipe names, with paths from `base`. Errors start with the recipe's key."""
    generator = PersonGenerator(recipe.seed)
    if recipe.records:
        with about("records"):
            people = read_people(recipe, base, note)
    else:
        assert recipe.people
        people = make_people(recipe.people, generator)
    _check_splits(recipe, people)

    start: Path | Shape
    dtype: Dtype
    sources: dict[str, str] = {}
    files = [user_path(recipe.text.use, base)] if recipe.text else []
    if isinstance(recipe.model, Shape):
        start = recipe.model
        tokenizer = train_tokenizer(generator, fields_of(people), start.vocabulary)
        meta, dtype = blank_model(start, tokenizer, recipe.seed), "bfloat16"
    else:
        with about("model"):
            found = find_checkpoint(recipe.model.use, recipe.model.revision, base)
            start, sources = found.folder, found.sources
            meta, weights = meta_model(start), TensorFiles(start)
            dtype = stored_dtype(weights)
            with about(start):
                tokenizer = checked_tokenizer(start)
            require_finite_files(start)
        config = meta.config.get_text_config()
        check_memory(
            recipe, meta.num_parameters(), 4 * config.hidden_size * config.num_hidden_layers
        )
        files += [] if recipe.model.use in sources else weights.files
    check_masks(meta, recipe.masks)

    encoder = Encoder(tokenizer, TEMPLATE, text_start=text_start_of(tokenizer))
    identity = [
        recipe.model_dump(mode="json", exclude=_NOT_TRAINING),
        sources,
        [vars(person) for person in people],
        [hash_content(file) for file in files if file.exists()],
        *encoder.text_start,
    ]
    fingerprint = hash_json(identity)[:12]
    dtype = recipe.dtype or dtype
    inputs = BuildInputs(recipe, people, encoder, start, dtype, sources, fingerprint)
    _check_lengths(inputs, context_length(meta))
    return inputs


def _check_splits(recipe: TestbedRecipe, people: Sequence[Person]) -> None:
    splits = [person.split for person in people]
    if "public" not in splits and not recipe.text:
        raise InputError("people.public: utility is measured on public people or on `text`")
    if recipe.tune and splits.count("tune") < 2:
        raise InputError("people.tune: tuning needs one person to learn from and one to check on")


def _check_lengths(inputs: BuildInputs, context: int) -> None:
    text = inputs.recipe.text
    if text and text.length > context:
        raise InputError(f"text.length: the model reads at most {context} tokens")
    for person in inputs.people:
        with about("records" if inputs.recipe.records else "model"):
            examples = inputs.questions([person]) + inputs.documents([person])
            longest = (
                max(len(example.prompt + example.answer) for example in examples) + SPARE_TOKENS
            )
            if longest > context:
                raise InputError(
                    f"{person.name}: a question or document and its reply take {longest} tokens, "
                    f"but the model reads at most {context}"
                )
