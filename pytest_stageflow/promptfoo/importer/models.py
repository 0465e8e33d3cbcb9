"""Hosted providers as litellm's models, and their settings and tools as its parameters."""

import re
from typing import Any
from urllib.parse import parse_qsl

from pytest_stageflow.calls.secrets import holds_credential, is_credential
from pytest_stageflow.core.data import plain, show
from pytest_stageflow.core.errors import Location, SuiteError
from pytest_stageflow.core.options import listed
from pytest_stageflow.promptfoo.importer.config import VARIABLE, Config

_LIKE_OPENAI = """
    aimlapi alibaba azure azureopenai cerebras cloudflare-ai deepseek docker fireworks github
    helicone openai openrouter perplexity togetherai
""".split()  # noqa: SIM905
_ADD_NOTHING = ("google", "ollama", "palm")
_REASONS = re.compile(r"[:/](o[134]|gpt-5|codex-mini)")
_REFUSES_TEMPERATURE = re.compile(r"claude-(opus-4-[78]|(opus|sonnet|fable|mythos)-5)(?!\d)")


def as_sent(provider: str, given: dict[str, Any], config: Config, where: Location) -> Any:
    """The settings with promptfoo's defaults, and without those that it does not send."""
    host = provider.partition(":")[0]
    named = f"{provider}:{given.get('model', '')}"
    defaults: dict[str, Any] = {}
    unsent: list[str] = []
    if host == "anthropic":
        defaults, unsent = _for_claude(named, given)
    elif host in _LIKE_OPENAI and (given.get("isReasoningModel") or _REASONS.search(named)):
        unsent = ["temperature", "max_tokens"]
    elif host in _LIKE_OPENAI:
        defaults = {} if given.get("omitDefaults") else {"temperature": 0, "max_tokens": 1024}
        if host == "openai":
            unsent = ["max_completion_tokens", "reasoning_effort"]
        elif "max_completion_tokens" in given:
            defaults.pop("max_tokens", None)
    elif host not in _ADD_NOTHING and not {"temperature", "max_tokens"} <= given.keys():
        problem = f"promptfoo's own temperature and max_tokens for {host} are not carried over"
        config.note(problem, where, "set both in params")
    for key in unsent:
        if key in given:
            config.note(f"{key} is left out, as promptfoo does for this model", where)
    return defaults | {key: value for key, value in given.items() if key not in unsent}


def _for_claude(model: str, given: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    thinking = given.get("thinking")
    thinks = isinstance(thinking, dict) and thinking.get("type") != "disabled"
    thinks_unasked = thinking is None and re.search(r"claude-(opus|fable|mythos)-5", model)
    defaults = {"max_tokens": 2048 if thinks or thinks_unasked else 1024}
    if thinks or "top_p" in given or _REFUSES_TEMPERATURE.search(model):
        return defaults, ["temperature"]
    return defaults | {"temperature": 0}, []


_SAME_NAME = """
    ai21 anthropic azure bedrock cerebras databricks deepseek github groq helicone hyperbolic
    mistral openai openrouter perplexity replicate snowflake voyage watsonx xai
""".split()  # noqa: SIM905
_PREFIXES = {name: name for name in _SAME_NAME} | {
    "aimlapi": "aiml",
    "alibaba": "dashscope",
    "azureopenai": "azure",
    "cloudflare-ai": "cloudflare",
    "cohere": "cohere_chat",
    "docker": "docker_model_runner",
    "fireworks": "fireworks_ai",
    "google": "gemini",
    "hf": "huggingface",
    "huggingface": "huggingface",
    "lambdalabs": "lambda_ai",
    "litellm": "litellm_proxy",
    "llamaapi": "meta_llama",
    "ollama": "ollama_chat",
    "palm": "gemini",
    "togetherai": "together_ai",
    "vertex": "vertex_ai",
}
_CHAT_APIS = ("chat", "completion", "messages", "responses", "converse", "text-generation")
_EMBEDDING_APIS = ("embedding", "embeddings", "feature-extraction")
_OTHER_APIS = """
    agent agents assistant audio chatkit classification codex codex-sdk image kb live moderation
    realtime sentence-similarity speech text-classification token-classification transcription
    video claude-agent-sdk claude-code foundry-agent
""".split()  # noqa: SIM905
_KEPT = """
    temperature max_tokens max_completion_tokens top_p top_k min_p seed stop presence_penalty
    frequency_penalty repetition_penalty reasoning_effort thinking response_format
    parallel_tool_calls logit_bias logprobs top_logprobs user store verbosity service_tier
    web_search_options search_domain_filter search_recency_filter safety_settings extra_body
    api_version num_ctx
""".split()  # noqa: SIM905
_RENAMED = {name: name for name in _KEPT} | {
    **dict.fromkeys(("max_output_tokens", "max_new_tokens", "max_gen_len"), "max_tokens"),
    **dict.fromkeys(("num_predict", "max_token_count", "max_tokens_to_sample"), "max_tokens"),
    "stop_sequences": "stop",
    "random_seed": "seed",
    "headers": "extra_headers",
}
_BY_HOST = {
    "bedrock": {"region": "aws_region_name", "profile": "aws_profile_name"},
    "vertex": {"region": "vertex_location", "project_id": "vertex_project"},
    "cohere": {"connectors": "connectors"},
    "watsonx": {"project_id": "project_id"},
}
_NESTED = ("generationConfig", "inferenceConfig", "textGenerationConfig", "passthrough")
# With these the provider does work of its own, so its output is not the model's reply.
_LOST = ("functionToolCallbacks", "mcp")
_WITHOUT_EFFECT = ("showThinking", "isReasoningModel", "maxRetries", "timeoutMs", "debug", "cost")
_READ_ELSEWHERE = ("omitDefaults", "apiKeyRequired")
_ADDRESSES = ("apiBaseUrl", "apiHost", "apiKeyEnvar", "apiKey", "workspaceUrl")
_KEYLESS = ("bedrock", "docker", "ollama", "vertex")
_KEY_NAMES = {
    "alibaba": "DASHSCOPE_API_KEY",
    "azureopenai": "AZURE_API_KEY",
    "databricks": "DATABRICKS_TOKEN",
    "github": "GITHUB_TOKEN",
    "hf": "HF_TOKEN",
    "huggingface": "HF_TOKEN",
    "togetherai": "TOGETHER_API_KEY",
}
_TOOL_SETTINGS = ("tools", "functions", "tool_choice", "function_call", "toolConfig", "tool_config")

_CALLS = """\
const calls = (output.tool_calls ?? output).map?.(({id, function: call}) => (
  {id, name: call.name, text: call.arguments, args: JSON.parse(call.arguments)}));
if (!calls) return output;
const said = output.content ? [output.content] : [];
"""
_LINES = 'return [...said, ...calls.map((call) => JSON.stringify(SHAPE))].join("\\n\\n");'
_ANTHROPIC = '{type: "tool_use", id: call.id, name: call.name, input: call.args}'
_BEDROCK = "{name: call.name, toolUseId: call.id, input: call.args}"
_RESPONSES = '{type: "function_call", call_id: call.id, name: call.name, arguments: call.text}'
_GEMINI = """\
const parts = calls.map(({name, args}) => ({functionCall: {name, args}}));
return [...said.map((text) => ({text})), ...parts];"""


def is_hosted(provider: str) -> bool:
    return provider.partition(":")[0] in _PREFIXES


def is_embedding(provider: str) -> bool:
    return bool(re.search("embed|feature-extraction|^voyage:", provider))


def model_of(provider: str, settings: dict[str, Any], config: Config, where: Location) -> Any:
    """A model as a suite gives it: its id, or a mapping with its address and its key's name."""
    host, _, name = provider.partition(":")
    api, _, rest = name.partition(":")
    if host not in _PREFIXES or api in _OTHER_APIS:
        fix = "write a python target that calls it"
        raise SuiteError(f"the provider {provider} has no counterpart", fix)
    if api in (*_CHAT_APIS, *_EMBEDDING_APIS):
        name = rest
    name = name or str(settings.get("model") or "")
    if not name or "{{" in name:
        raise SuiteError(f"the provider {provider} names no model", "write it out in the id")
    prefix = _PREFIXES[host]
    if api == "responses":
        prefix += "/responses"
    elif api == "completion" and host == "openai":
        prefix = "text-completion-openai"
    elif is_embedding(provider):
        prefix = prefix.removesuffix("_chat")
    model = {"name": f"{prefix}/{name}"} | _address(host, settings, config, where)
    return model if len(model) > 1 else model["name"]


def _address(host: str, settings: dict[str, Any], config: Config, where: Location) -> Any:
    keys = {}
    base = settings.get("apiBaseUrl") or settings.get("workspaceUrl")
    if not base and settings.get("apiHost"):
        base = f"https://{settings['apiHost']}" + ("/v1" if host == "openai" else "")
    has_key = any(is_credential(name) for name, _ in parse_qsl(str(base).partition("?")[2]))
    if has_key or re.search(r"\{\{|://[^/]*@", str(base)):
        raise SuiteError("a model's address cannot hold a variable or a password", "set api_base")
    if base:
        keys["api_base"] = str(base)
    if variable := VARIABLE.fullmatch(str(settings.get("apiKey"))):
        keys["api_key_env"] = variable[1] or variable[2]
    elif str(settings.get("apiKeyEnvar") or "").isidentifier():
        keys["api_key_env"] = str(settings["apiKeyEnvar"])
    elif settings.get("apiKey"):
        config.note("apiKey is not copied", where, "export it in the provider's usual variable")
    # promptfoo sends a provider's usual key to any address. Here the model must name it.
    needs_key = settings.get("apiKeyRequired", True) and host not in _KEYLESS
    if base and needs_key:
        usual = _KEY_NAMES.get(host, f"{host.upper().replace('-', '_')}_API_KEY")
        keys.setdefault("api_key_env", usual)
    return keys


def snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()


def params_of(provider: str, given: dict[str, Any], config: Config, where: Location) -> Any:
    """The parameters, with `system` for a system message that the settings hold."""
    settings = _flattened(plain(given))
    if lost := settings.keys() & _LOST:
        raise SuiteError(f"the setting {min(lost)} has no counterpart", "use an agent target")
    names = _RENAMED | _BY_HOST.get(provider.partition(":")[0], {})
    params: dict[str, Any] = {}
    for key, value in settings.items():
        if key in ("instructions", "systemInstruction", "context"):
            params["system"] = _system_text(value)
        elif key == "reasoning" and isinstance(value, dict) and "effort" in value:
            params["reasoning_effort"] = value["effort"]
        elif snake_case(key) in ("response_schema", "response_mime_type"):
            params["response_format"] = _gemini_format(settings)
        elif key == "headers" and isinstance(value, dict):
            params["extra_headers"] = _headers(value, config, where)
        elif snake_case(key) in names:
            params[names[snake_case(key)]] = value
        elif key not in (*_WITHOUT_EFFECT, *_READ_ELSEWHERE, *_ADDRESSES, *_TOOL_SETTINGS, "model"):
            config.note(f"the setting {key} is left out", where, "add it to params if it matters")
    params |= _tool_params(settings)
    if "response_format" in params:
        params["response_format"] = _chat_format(params["response_format"])
    _refuse_templates(params)
    refuse_credentials(params.get("extra_body"))
    return params


def _flattened(given: dict[str, Any]) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for key, value in given.items():
        settings |= value if key in _NESTED and isinstance(value, dict) else {key: value}
    return settings


def _system_text(given: Any) -> str:
    """Text, or Gemini's mapping with parts."""
    if not isinstance(given, dict):
        return str(given)
    parts = (part for part in listed(given.get("parts")) if isinstance(part, dict))
    return "\n".join(str(part.get("text", "")) for part in parts)


def _chat_format(form: Any) -> Any:
    """The Responses API has the schema at the top of its format, and the chat API one level in."""
    if not isinstance(form, dict) or "schema" not in form:
        return form
    schema = {"name": "answer"} | {key: form[key] for key in form if key != "type"}
    return {"type": "json_schema", "json_schema": schema}


def _refuse_templates(params: dict[str, Any]) -> None:
    if re.search(r"\{\{|file://", str({**params, "system": ""})):
        raise SuiteError("a setting that is a template or code has no counterpart", "write it out")


def refuse_credentials(body: Any, *, is_listed: bool = False) -> None:
    """In the items of a list, as in a search's filters, a plain `key` names a field."""
    for item in body if isinstance(body, list) else ():
        refuse_credentials(item, is_listed=True)
    for key, value in body.items() if isinstance(body, dict) else ():
        names_field = is_listed and key == "key"
        if isinstance(value, str) and holds_credential(key, value) and not names_field:
            raise SuiteError(f"{key} in the body is not copied", "send it in a header")
        refuse_credentials(value, is_listed=is_listed)


def _headers(given: dict[str, Any], config: Config, where: Location) -> dict[str, Any]:
    for name in filter(is_credential, given):
        config.note(f"the header {name} is not copied", where, "give the model api_key_env")
    return {name: value for name, value in given.items() if not is_credential(name)}


def _gemini_format(settings: dict[str, Any]) -> dict[str, Any]:
    schema = settings.get("responseSchema") or settings.get("response_schema")
    if schema:
        return {"type": "json_object", "response_schema": schema}
    kind = settings.get("responseMimeType") or settings.get("response_mime_type")
    return {"type": "json_object" if "json" in str(kind) else "text"}


def calls_as_given_by(provider: str, settings: dict[str, Any]) -> str:
    """A transform that gives tool calls the shape in which this provider's assertions know them."""
    # Through a router such as OpenRouter, Claude's calls have OpenAI's shape.
    if "claude" in provider and provider.startswith(("anthropic:", "bedrock:", "vertex:")):
        return _CALLS + _LINES.replace("SHAPE", _ANTHROPIC)
    if provider.startswith(("google:", "vertex:")):
        return _CALLS + _GEMINI
    if provider.startswith("bedrock:"):
        return _CALLS + _LINES.replace("SHAPE", _BEDROCK).replace("...said, ", "")
    if ":responses:" in provider:
        return _CALLS + _LINES.replace("SHAPE", _RESPONSES)
    if "functions" in settings:
        return "(output.tool_calls ?? output)[0]?.function ?? output"
    return "output"  # as it is, but graders of text then see the calls too


def _tool_params(settings: dict[str, Any]) -> dict[str, Any]:
    own = settings.get("toolConfig") or settings.get("tool_config") or {}
    try:
        given = settings.get("tools") or settings.get("functions") or own.get("tools") or []
        tools = [each for tool in listed(given) for each in _functions(tool)]
        choice = _choice(settings.get("tool_choice") or settings.get("function_call"), own)
    except (AttributeError, KeyError, TypeError):
        raise SuiteError("the tools are not in a known shape", "add them to params") from None
    if not tools:
        return {}
    return {"tools": tools} | ({"tool_choice": choice} if choice else {})


def _functions(tool: dict[str, Any]) -> list[dict[str, Any]]:
    declared = tool.get("functionDeclarations") or tool.get("function_declarations")
    if "toolSpec" in tool:
        declared = [tool["toolSpec"] | {"parameters": tool["toolSpec"]["inputSchema"]["json"]}]
    elif "name" in tool and tool.get("type", "function") == "function":
        declared = [tool]
    if declared is None:
        return [tool]  # OpenAI's shape, or a tool that the provider runs itself
    functions = []
    for each in declared:
        function = {key: each[key] for key in ("name", "description", "strict") if key in each}
        function["parameters"] = each.get("parameters") or each.get("input_schema") or {}
        functions.append({"type": "function", "function": function})
    return functions


def _choice(given: Any, own: dict[str, Any]) -> Any:
    gemini = own.get("functionCallingConfig") or own.get("function_calling_config")
    if gemini:
        if gemini.keys() != {"mode"}:
            raise SuiteError(f"the tool setting {show(gemini, 60)} has no counterpart")
        given = gemini["mode"].lower()
    elif bedrock := own.get("toolChoice"):
        given = bedrock.get("tool") or next(iter(bedrock))
    if isinstance(given, dict) and "name" in given:
        return {"type": "function", "function": {"name": given["name"]}}
    if isinstance(given, dict) and given.get("type") in ("auto", "any", "none"):
        given = given["type"]
    return "required" if given == "any" else given
