"""The preconfigured providers, which need only a key or a running server and no entry in `models.json`."""

from pi import Host, Provider, hookimpl
from pi.builtin.presets.services import HostedService, ServerService

_COMPLETIONS_API = "openai-completions"
_BASIC_COMPAT = {"supportsStore": False, "maxTokensField": "max_tokens"}
_CHAT_TEMPLATE_COMPAT = _BASIC_COMPAT | {
    "thinkingFormat": "chat-template",
    "chatTemplateKwargs": {
        "enable_thinking": {"$var": "thinking.enabled"},
        "reasoning_effort": {"$var": "thinking.effort", "omitWhenOff": True},
    },
}


@hookimpl
def pi_providers(host: Host) -> list[Provider]:
    return [
        Provider(
            "anthropic",
            "anthropic-messages",
            "https://api.anthropic.com",
            key_variable="ANTHROPIC_API_KEY",
            service=HostedService("anthropic", "Anthropic"),
        ),
        Provider(
            "openai",
            "openai-responses",
            "https://api.openai.com/v1",
            key_variable="OPENAI_API_KEY",
            service=HostedService("openai", "OpenAI"),
        ),
        Provider(
            "google",
            "google-generative-ai",
            "https://generativelanguage.googleapis.com/v1beta",
            key_variable="GEMINI_API_KEY",
            service=HostedService("google", "Google Gemini"),
        ),
        Provider(
            "openrouter",
            _COMPLETIONS_API,
            "https://openrouter.ai/api/v1",
            key_variable="OPENROUTER_API_KEY",
            compat={"thinkingFormat": "openrouter"},
            service=HostedService("openrouter", "OpenRouter", discovers=True),
        ),
        Provider(
            "deepseek",
            _COMPLETIONS_API,
            "https://api.deepseek.com",
            key_variable="DEEPSEEK_API_KEY",
            compat=_BASIC_COMPAT | {"thinkingFormat": "deepseek", "requiresReasoningContentOnAssistantMessages": True},
            service=HostedService("deepseek", "DeepSeek", discovers=True),
        ),
        Provider(
            "groq",
            _COMPLETIONS_API,
            "https://api.groq.com/openai/v1",
            key_variable="GROQ_API_KEY",
            service=HostedService("groq", "Groq", discovers=True),
        ),
        Provider(
            "xai",
            "openai-responses",
            "https://api.x.ai/v1",
            key_variable="XAI_API_KEY",
            compat={"supportsLongCacheRetention": False},
            service=HostedService("xai", "xAI", discovers=True),
        ),
        Provider(
            "ollama",
            _COMPLETIONS_API,
            "http://127.0.0.1:11434/v1",
            compat=_BASIC_COMPAT | {"supportsReasoningEffort": False},
            service=ServerService("Ollama", host),
        ),
        Provider(
            "lmstudio",
            _COMPLETIONS_API,
            "http://127.0.0.1:1234/v1",
            compat=_BASIC_COMPAT,
            service=ServerService("LM Studio", host),
        ),
        Provider(
            "vllm",
            _COMPLETIONS_API,
            "http://127.0.0.1:8000/v1",
            compat=_CHAT_TEMPLATE_COMPAT | {"thinkingTokenBudgetField": "thinking_token_budget"},
            service=ServerService("vLLM", host),
        ),
        Provider(
            "llama.cpp",
            _COMPLETIONS_API,
            "http://127.0.0.1:8080/v1",
            compat=_CHAT_TEMPLATE_COMPAT | {"thinkingTokenBudgetField": "thinking_budget_tokens"},
            service=ServerService("llama.cpp, or another OpenAI-compatible server", host),
        ),
    ]
