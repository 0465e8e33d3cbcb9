"""`local/…` through litellm and transformers, on a tiny model with random weights."""

import importlib.util

import pytest
from harness import cases

pytestmark = pytest.mark.skipif(
    not importlib.util.find_spec("transformers"), reason='needs the extra "local"'
)


def save_tiny_model(folder):
    import torch
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

    words = ["question", *map(str, range(30))]
    tokens = Tokenizer(models.WordLevel({word: n for n, word in enumerate([*words, "end"])}, "0"))
    tokens.pre_tokenizer = pre_tokenizers.Whitespace()
    template = "{% for message in messages %}{{ message.content }} {% endfor %}"
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=tokens, eos_token="end")
    tokenizer.chat_template = template
    tokenizer.save_pretrained(folder)
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = LlamaConfig(vocab_size=32, num_hidden_layers=1, eos_token_id=31, **sizes)
    model = LlamaForCausalLM(config)
    model.generation_config.suppress_tokens = [31]  # so that no reply is empty
    model.save_pretrained(folder)


@pytest.mark.slow
def test_concurrent_calls_share_a_batch_and_each_gets_its_own_reply(project, server, monkeypatch):
    save_tiny_model(project.path / "tiny")
    from transformers import LlamaForCausalLM

    batches, generate = [], LlamaForCausalLM.generate

    def counting(self, input_ids, **rest):
        batches.append(len(input_ids))
        return generate(self, input_ids=input_ids, **rest)

    monkeypatch.setattr(LlamaForCausalLM, "generate", counting)
    params = {"temperature": 0, "max_tokens": 4}
    target = {"kind": "prompt", "model": "local/tiny", "prompt": "{{ input }}", "params": params}
    dataset = [case | {"input": case["input"] + " 7" * n} for n, case in enumerate(cases(8))]
    project.suite(target=target, dataset=dataset, graders=[{"type": "regex", "pattern": "."}])
    together = project.run("--eval-cache=off")
    assert (together.outcomes, sum(batches), max(batches) > 1) == ({"passed": 8}, 8, True)
    alone = project.run("--eval-cache=off", "--eval-concurrency=1")
    replies = [
        [trial["output"]["final_reply"] for trial in run.trials] for run in (together, alone)
    ]
    assert (replies[0], len(set(replies[0])) > 1) == (replies[1], True)
    assert (together.suite["cost_usd"], server.calls) == (0, [])
