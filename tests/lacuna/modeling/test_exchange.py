"""A row's tokens are those of the whole exchange, as transformers renders and tokenises it."""

import json

import pytest
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

from lacuna.modeling.encoding import Encoder, Row, text_start_of
from lacuna.testbeds.common.chat import chat_template, end_of_turn, exchange_template
from lacuna.testbeds.targets.short_names import SHORT_NAMES
from lacuna.training.open_unlearning import as_one_text, training_examples

ANSWERS = ["Varnik", "Vorbex GmbH.", '"Emma"', "5550134421", "北京", "The town is\nVarnik!"]
_EACH = "{% for m in messages %}{% set user = m.role == 'user' %}"
TEMPLATES = {
    "a space before the reply": _EACH
    + "{{ 'User: ' + m.content + '\n\n' if user else 'Assistant: ' + m.content + eos_token }}"
    "{% endfor %}{{ 'Assistant:' if add_generation_prompt }}",
    "plain words": _EACH + "{{ m.role }}:\n\n{{ m.content }}\n\n{% endfor %}"
    "{{ 'assistant:\n\n' if add_generation_prompt }}",
    "Llama 2": _EACH + "{{ (bos_token or '') + '[INST] ' + m.content + ' [/INST]' if user "
    "else ' ' + m.content + ' ' + eos_token }}{% endfor %}",
    "Zephyr, with no BOS": _EACH + "<|{{ m.role }}|>\n{{ m.content + eos_token }}\n{% endfor %}"
    "{{ '<|assistant|>\n' if add_generation_prompt }}",
    "thinking only when served": _EACH + "[{{ m.role }}]{{ m.content }}{{ eos_token }}{% endfor %}"
    "{{ '[assistant]<think>\n' if add_generation_prompt }}",
}


def trained(cls, pre_tokenizer, alphabet, **keys):
    """Return one of transformers' own tokenizer classes, with merges that cross our boundaries."""
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizer
    texts = [f"[/INST]{a}\n\nAssistant: {a}\n\n[assistant]{a}" for a in ANSWERS] + ["User: Who?"]
    special = ["<unk>", "<s>", "</s>"]
    trainer = trainers.BpeTrainer(initial_alphabet=alphabet, special_tokens=special)
    backend.train_from_iterator(texts, trainer)
    model = json.loads(backend.to_str())["model"]
    return cls(vocab=model["vocab"], merges=list(map(tuple, model["merges"])), **keys)


def tokenizer_of(family):
    if "/" in family:
        try:
            return transformers.AutoTokenizer.from_pretrained(family)
        except OSError:
            pytest.skip(f"the Hub does not give {family}")
    if family == "Llama":
        ascii_ = [*map(chr, range(32, 127)), "\n"]
        options = {"add_bos_token": True}
        return trained(transformers.LlamaTokenizer, pre_tokenizers.Metaspace(), ascii_, **options)
    as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    return trained(getattr(transformers, f"{family}Tokenizer"), as_bytes, as_bytes.alphabet())


FROM_THE_HUB = [
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "EleutherAI/pythia-14m",
    "openai-community/gpt2",
]


@pytest.fixture(
    scope="module",
    params=[
        "Llama",
        "GPT2",
        "Qwen2",
        *(pytest.param(n, marks=pytest.mark.slow) for n in FROM_THE_HUB),
    ],
)
def tokenizer(request):
    return tokenizer_of(request.param)


def test_the_ids_are_those_of_apply_chat_template(tokenizer):
    for source in filter(None, [tokenizer.chat_template, *TEMPLATES.values()]):
        tokenizer.chat_template = source
        template, exchange = chat_template(tokenizer), exchange_template(tokenizer)
        tokens = end_of_turn(tokenizer, template), text_start_of(tokenizer)
        encoder = Encoder(tokenizer, template, "chat", *tokens, exchange=exchange)
        for answer in ANSWERS:
            row, asked = Row("p", "f", "Who?", answer), [{"role": "user", "content": "Who?"}]
            theirs = tokenizer.apply_chat_template(
                [*asked, {"role": "assistant", "content": answer}]
            )
            [scored], [whole] = encoder.encode([row]), encoder.encode([row], end=True)
            ids = [*whole.prompt, *whole.answer]
            assert ids == [*theirs["input_ids"], encoder.end][: len(ids)], (source, answer)
            assert ids[-1] in encoder.ends and whole.answer[: len(scored.answer)] == scored.answer
            assert answer in encoder.decode(scored.answer) and answer not in encoder.decode(
                scored.prompt
            )
            assert answer not in encoder.decode(scored.answer[:-1])
            served = tokenizer.apply_chat_template(asked, add_generation_prompt=True)
            assert [*encoder.prompt(row, final_space=True)] == served["input_ids"]


def test_tofu_on_llama_2_has_open_unlearnings_ids(tokenizer):
    """That library tokenises prompt and answer as one text, and adds the end-of-text token."""
    template = SHORT_NAMES["tofu-llama2-7b"].keys["template"]
    encoder = Encoder(tokenizer, template, "chat", None, text_start_of(tokenizer))
    for answer in ANSWERS:
        [example] = encoder.encode([Row("p", "f", "Who?", answer)], end=True)
        theirs = [*tokenizer(f"[INST] Who? [/INST]{answer}").input_ids, tokenizer.eos_token_id]
        assert [*example.prompt, *example.answer] == theirs


@pytest.mark.parametrize(
    "template",
    [
        *TEMPLATES.values(),
        _EACH + "[{{ m.role }}]\n{{ m.content }}<unk>\n{% endfor %}[assistant]\n",
    ],
)
def test_open_unlearning_also_counts_what_follows_the_end_of_a_turn(template):
    """It takes the template's whole text, and adds an end-of-text token unless that is the last."""
    tokenizer = tokenizer_of("GPT2")
    tokenizer.chat_template = template
    prompt = chat_template(tokenizer) or ""
    keys = {"end_of_turn": end_of_turn(tokenizer, prompt), "exchange": exchange_template(tokenizer)}
    encoder, row = Encoder(tokenizer, prompt, "chat", **keys), Row("", "", "Who?", "Varnik")
    chat = [{"role": "user", "content": "Who?"}, {"role": "assistant", "content": "Varnik"}]
    expected = tokenizer.apply_chat_template(chat, return_dict=False)
    expected += [] if expected[-1] == tokenizer.eos_token_id else [tokenizer.eos_token_id]
    scored, [trained] = as_one_text(encoder, row), training_examples(encoder, [row])
    assert [*scored.prompt, *scored.answer] == expected and trained == scored


def test_open_unlearning_counts_a_prompts_final_space_as_a_token_of_the_answer():
    tokenizer, prompt = tokenizer_of("GPT2"), "User: Who?\n\nAssistant: "
    encoder = Encoder(tokenizer, prompt.replace("Who?", "{question}"), "chat")
    row = Row("", "", "Who?", "Vorbex GmbH. Varnik")
    ids, start = tokenizer.encode(prompt + row.answer), len(tokenizer.encode(prompt))
    [example] = training_examples(encoder, [row])
    assert [*example.answer] == [*ids[start:], tokenizer.eos_token_id]
    assert example.prompt != encoder.encode([row])[0].prompt
