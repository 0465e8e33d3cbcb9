"""A dry run's answer to a request for embeddings."""

import json
import sys

from pytest_stageflow.calls.wire import HttpResponse, ModelRequest
from pytest_stageflow.core.errors import TrialError

# They write their files from native code, where `in_process/for_files.py` cannot follow.
_NATIVE_STORES = ("chromadb", "duckdb", "faiss", "lancedb", "psycopg", "psycopg2", "pymilvus")


def filler_vectors(request: ModelRequest) -> HttpResponse:
    """Raises TrialError if the app has a store that might keep them."""
    if store := next((name for name in _NATIVE_STORES if name in sys.modules), None):
        problem = f"a dry run makes up no embeddings, since {store} might keep them"
        raise TrialError(f"{problem}\n  fix: run one trial first, so that they are cached")
    is_gemini = request.api.NAME.startswith("Gemini")
    usual = 3072 if is_gemini or "large" in request.model else 1536
    vector = [1.0] + [0.0] * ((request.body.get("dimensions") or usual) - 1)
    count = len(request.messages)
    if not is_gemini:
        rows = [{"object": "embedding", "index": n, "embedding": vector} for n in range(count)]
        usage = {"prompt_tokens": 0, "total_tokens": 0}
        body = {"object": "list", "model": request.model, "data": rows, "usage": usage}
    elif "requests" in request.body:
        body = {"embeddings": [{"values": vector}] * count}
    else:
        body = {"embedding": {"values": vector}}
    return HttpResponse(200, "application/json", json.dumps(body).encode())
