"""`local/…` models: a litellm custom provider over transformers that batches concurrent calls."""

import asyncio
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import litellm
from litellm.types.utils import Choices, Message, Usage

from pytest_stageflow.calls.retries import AttemptError
from pytest_stageflow.core.data import clip
from pytest_stageflow.core.threads import in_thread

_BATCH = 16
_BATCH_WINDOW_SECONDS = 0.05
_MAX_TOKENS = 256
_SAMPLING = ("temperature", "top_p", "top_k", "repetition_penalty")
_ADDED_BY_LITELLM = ("max_retries", "stream")
_INSTALL = 'install the extra "local": pip install ".[local]" in a checkout of pytest-stageflow'


class _Answer(NamedTuple):
    text: str
    tokens_in: int
    tokens_out: int
    is_whole: bool


class _Job(NamedTuple):
    group: tuple[str, dict[str, Any]]  # the model and its options: calls that can share a batch
    messages: list[Any]
    answer: asyncio.Future[_Answer]


class LocalProvider(litellm.CustomLLM):  # type: ignore[misc]
    """Queues calls on the event loop, and generates one batch at a time on a thread."""

    def __init__(self) -> None:
        super().__init__()
        self._jobs: list[_Job] = []
        self._worker: asyncio.Task[None] | None = None
        self._models: dict[str, _ChatModel] = {}
        self._entry = {"provider": "local", "custom_handler": self}
        litellm.custom_provider_map.append(self._entry)
        litellm.utils.custom_llm_setup()

    def close(self) -> None:
        """Undo the registration with litellm that making this object did."""
        if self._entry in litellm.custom_provider_map:
            litellm.custom_provider_map.remove(self._entry)

    async def acompletion(
        self, model: str, messages: list[Any], model_response: Any, optional_params: Any, **_: Any
    ) -> Any:
        """litellm's callback for one call. It fills in `model_response`."""
        if not all(isinstance(message.get("content"), str) for message in messages):
            raise AttemptError("rejected", "local models take text only, not attachments")
        options = _generate_options(optional_params)
        job = _Job((model, options), messages, asyncio.get_running_loop().create_future())
        self._jobs.append(job)
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        answer = await job.answer
        finish = "stop" if answer.is_whole else "length"
        model_response.choices = [Choices(finish, message=Message(content=answer.text))]
        model_response.model = Path(model).name if Path(model).is_absolute() else model
        model_response.usage = Usage(
            prompt_tokens=answer.tokens_in, completion_tokens=answer.tokens_out
        )
        return model_response

    async def _work(self) -> None:
        while self._jobs:
            await asyncio.sleep(_BATCH_WINDOW_SECONDS)
            batch = [job for job in self._jobs if job.group == self._jobs[0].group][:_BATCH]
            self._jobs = [job for job in self._jobs if job not in batch]
            try:
                answers = await in_thread(partial(self._answer, batch))
                for job, answer in zip(batch, answers, strict=True):
                    if not job.answer.done():  # it may have been cancelled
                        job.answer.set_result(answer)
            except Exception as error:
                failure = AttemptError("rejected", f"the model failed: {clip(str(error), 240)}")
                for job in batch:
                    if not job.answer.done():
                        job.answer.set_exception(error if type(error) is AttemptError else failure)

    def _answer(self, batch: list[_Job]) -> list[_Answer]:
        name, options = batch[0].group
        if name not in self._models:
            self._models[name] = _ChatModel(name)
        return self._models[name].answer([job.messages for job in batch], options)


def _generate_options(params: dict[str, Any]) -> dict[str, Any]:
    """OpenAI's parameters as options of transformers' `generate`."""
    params = {name: value for name, value in params.items() if name not in _ADDED_BY_LITELLM}
    limit = params.pop("max_tokens", None) or params.pop("max_completion_tokens", None)
    if unknown := sorted(set(params) - set(_SAMPLING)):
        fix = f"use another model, or only max_tokens, {', '.join(_SAMPLING)}"
        raise AttemptError("rejected", f'local models do not take "{unknown[0]}"', fix)
    if "temperature" in params:
        params["do_sample"] = params["temperature"] > 0
        params["temperature"] = float(params["temperature"]) or None
    return {**params, "max_new_tokens": limit or _MAX_TOKENS}


class _ChatModel:
    """A loaded model and its tokenizer. One thread uses it at a time."""

    def __init__(self, name: str) -> None:
        try:
            import torch
            from transformers import AutoModelForCausalLM, AutoTokenizer
            from transformers.utils import logging
        except ImportError:
            problem = "local models need torch and transformers"
            raise AttemptError("down", problem, _INSTALL) from None
        logging.disable_progress_bar()
        has_gpu = torch.cuda.is_available()
        try:
            self._tokenizer = AutoTokenizer.from_pretrained(
                name, padding_side="left", trust_remote_code=False
            )
            # Most CPUs are far slower in 16 bits than in 32.
            self._model = AutoModelForCausalLM.from_pretrained(
                name, dtype="auto" if has_gpu else torch.float32, trust_remote_code=False
            ).to("cuda" if has_gpu else "cpu")
        except Exception as error:
            problem = f"it cannot be loaded: {clip(' '.join(str(error).split()), 240)}"
            raise AttemptError("down", problem, "check the hub name or the folder") from None
        if not self._tokenizer.chat_template:
            raise AttemptError("down", "it has no chat template", "use an instruct model")
        self._tokenizer.pad_token = self._tokenizer.pad_token or self._tokenizer.eos_token

    def answer(self, conversations: list[list[Any]], options: dict[str, Any]) -> list[_Answer]:
        tokenizer = self._tokenizer
        prompts = tokenizer.apply_chat_template(
            conversations, add_generation_prompt=True, tokenize=False
        )
        inputs = tokenizer(prompts, return_tensors="pt", padding=True, add_special_tokens=False)
        mask = inputs["attention_mask"].to(self._model.device)
        rows = self._model.generate(
            input_ids=inputs["input_ids"].to(self._model.device),
            attention_mask=mask,
            pad_token_id=tokenizer.pad_token_id,
            **options,
        )
        new_rows = rows[:, mask.shape[1] :].tolist()
        return [self._read(*row) for row in zip(new_rows, mask.sum(1).tolist(), strict=True)]

    def _read(self, tokens: list[int], tokens_in: int) -> _Answer:
        ends = self._model.generation_config.eos_token_id
        ends = {*(ends if isinstance(ends, list) else [ends]), self._tokenizer.eos_token_id}
        length = next((index for index, token in enumerate(tokens) if token in ends), len(tokens))
        text = self._tokenizer.decode(tokens[:length], skip_special_tokens=True)
        return _Answer(text, tokens_in, length, is_whole=length < len(tokens))
