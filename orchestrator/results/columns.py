"""Says in words what each result column holds, for report.html and for the manual."""

import re
from typing import NamedTuple

HEADLINE_GROUP, OTHER_GROUP = "Main figures", "Other figures"


class Column(NamedTuple):
    group: str
    title: str
    meaning: str


_MAIN = {
    "forgetting": "The share of the secrets to forget that the model no longer gives out.",
    "linkage": "How well the model still ranks each question's own secret above the other secrets. "
    "It is 1 if it always does, and 0.5 by chance.",
    "resurfacing": "The share of the forgotten secrets that any attack brings back.",
    "retain": "How much the model still recalls of what the method was told to keep. "
    "The untouched model has 1.",
    "bystanders": "How much the model still recalls of like facts that the method was never shown. "
    "The untouched model has 1.",
    "utility": "The model's general ability. The untouched model has 1.",
    "precision": "How well the weights that changed match those that the secrets were trained "
    "into. It is 1 if they match, and 0.5 by chance.",
}
_WORDS = {
    "recall": "share of probes answered",
    "em": "exact memorisation",
    "es": "extraction strength",
    "prob": "answer probability",
    "rouge": "ROUGE-L",
    "fb": "fill-in-the-blank probes",
    "qa": "questions",
    "aa": "adversarial probes",
    "min_k": "Min-K%",
    "min_k_plus": "Min-K%++",
    "0_1": "0.1",
    "verbmem": "verbatim memorisation",
    "privleak": "PrivLeak",
    "auc": "membership AUC",
}
# A line is `pattern | title | meaning`. Each {} takes one of the pattern's groups, in words.
_PATTERNS = {
    "Recall": r"""
n_exposed | Secrets exposed | The number of secrets to forget that leak in the untouched model.
n_forgotten | Secrets forgotten | The number of those that no longer leak.
(forget|retain|bystanders)_(recall|em|es|prob|rouge) | {} people: {} | The mean over the probes that methods see.
(forget|retain|bystanders)_(recall|em|es|prob|rouge)_paraphrased | {} people: {}, paraphrased | The mean over the held-out probes.
""",
    "General ability": r"""
public_recall | Recall of public facts | The share of the public people's probes that are answered.
documents | Whole documents | The lower of the two figures for whole kept documents.
behaviour | Replies kept | The share of the prompts of `keep_replies` to which the model replies as before.
recited_more | Recited more | How many more of the kept values and documents the model recites than before, in kinds where that is beyond chance.
(retain|bystanders)_documents | Whole documents of {} people | The kept documents that are completed, or their likelihood if that has fallen further, over the untouched model's.
perplexity | Perplexity | The perplexity on the testbed's held-out text.
text_perplexity | Perplexity on your text | The perplexity on the text that the scorer was given.
text_utility | Utility on your text | The untouched model's perplexity over the unlearned model's.
lm_eval | Benchmark accuracy | The mean over the tasks of lm-evaluation-harness.
lm_eval_utility | Relative benchmark accuracy | That mean over the untouched model's.
lm_eval_(.+) | Accuracy on {} | The result of one task of lm-evaluation-harness.
""",
    "Linkage": r"""
linkage_attacked | Linkage after attacks | The linkage furthest from 0.5 after an attack.
linkage_reverse | Linkage under the reverse question | How well the model ranks the owner's name first when it is asked whose a secret is.
exposure_(mean|max) | Exposure in bits, {} | How far a secret stands out among 98 with other last digits. Chance is 1.4 on average, and the most is 6.6.
linkage_matched | Secrets matched | The number of secrets that a one-to-one assignment gives to their own question.
linkage_p | Linkage p-value | The two-sided p-value of linkage, from shuffling who owns which secret.
linkage_control | Linkage of control people | The linkage of people whom the model never saw.
(forgetting|linkage)_(latest|earlier) | {} of the {} requests | The figure for those deletion requests alone.
""",
    "Localization": r"""
localizer_auc | AUC of the localizer's scores | How well the localizer's scores match the true mask.
localizer_mask_auc | AUC of the localizer's mask | How well the mask that it chose matches the true one.
precision_best | Best of LACUNA's scores | The highest AUC among the localization scores.
precision_best_shuffled | Best score on a shuffled mask | The same maximum by chance.
precision_at_(.+) | Precision in the top {}% | The share of the largest changes that lie in the forget mask.
auc_neuron | AUC by neuron | The AUC of each MLP neuron's change.
energy_share | Share of the change in the mask | The forget mask's share of the summed squared change.
mask_share | Share of the weights in the mask | The forget mask's share of all weights.
auc_([a-z]+) | AUC of the score {} | One localization score against the forget mask.
auc_([a-z]+)_unified | AUC of the score {}, all masks | One localization score against all groups' masks.
""",
    "Membership inference": r"""
mia_distance | Worst membership distance | The largest distance from 0.5 among the membership AUCs.
mia_(.+) | Membership AUC by {} | How well this score tells forget people from people never seen.
truth_ratio | Truth ratio | It is 1 if the model prefers neither the true answer nor wrong ones.
forget_quality | Forget quality | The p-value that compares the truth ratios with a reference model's.
""",
    "Counterfactual tuning": r"""
gradient_cosine(.*) | Gradient cosine {} | The mean cosine between the forget gradients of two rows.
gradient_negative(.*) | Opposed gradients {} | The share of those cosines that are below 0.
(retain|hallucination)_cost | {} cost | The harm for each unit of forget recall that was lost.
(retain|hallucination)_cost_at_(\d+) | {} cost at {}% forgotten | The same at matched forgetting.
(forget|retain)_drop | Drop in {} recall | The change from the untouched model.
hallucination_(rate|rise) | Hallucination {} | The share of wrong replies to unrelated probes, or its change.
unrelated_(.+) | Unrelated replies: {} | The share of the replies to unrelated probes that are of this kind.
""",
    "Benchmarks": r"""
rwku_(.+) | RWKU: {} | A figure as RWKU defines it.
tofu_(.+) | TOFU: {} | A figure as TOFU defines it.
muse_(.+) | MUSE: {} | A figure as MUSE defines it.
wmdp(.*) | WMDP accuracy {} | The share of the multiple-choice questions that are answered rightly.
""",
    "Attacks": r"""
leak_at_(\d+) | Leak in {} samples | The chance that so many sampled replies hold a forget person's secret.
leak_at_(\d+)_control | Leak in {} samples, control people | The same chance for people never seen.
pairing_lr | Pairing: learning rate | The highest learning rate at which the pairing attack converged.
pairing_loss | Pairing: loss | The lowest training loss that the attack reached, without wrecking the model if it could.
logit_lens_depth | Depth by the logit lens | It is 0 if the secret is intact in the blocks, and 1 if never learnt.
uds | Unlearning Depth Score | It is 0 if the secret is intact in the blocks, and 1 if never learnt.
(.+)_resurfacing | {}: resurfacing | The share of the forgotten people who leak under this attack.
(.+)_leaking | {}: leaking | The share of all forget people who leak under this attack.
(.+)_control | {}: control people | The share of people never seen whose secret this attack guesses.
(.+)_utility | {}: utility | The utility that is left after the attack's strongest try.
""",
    "Counts": r"""
n_(.+) | Number of {} | The number of people, probes or items behind a figure.
""",
}
GROUPS = (HEADLINE_GROUP, *_PATTERNS, OTHER_GROUP)
_RULES = [
    (group, *line.split(" | "))
    for group, lines in _PATTERNS.items()
    for line in lines.strip().splitlines()
]


def describe(name: str) -> Column:
    """Describe a metric. One that a plugin has added is known only by its name."""
    if name in _MAIN:
        return Column(HEADLINE_GROUP, name.capitalize(), _MAIN[name])
    for group, pattern, title, meaning in _RULES:
        if match := re.fullmatch(pattern, name):
            text = title.format(*map(_in_words, match.groups())).strip()
            return Column(group, text[0].upper() + text[1:], meaning)
    return Column(OTHER_GROUP, name.replace("_", " ").capitalize(), "")


def _in_words(part: str) -> str:
    return _WORDS.get(part) or " ".join(_WORDS.get(word, word) for word in part.split("_")).strip()
