"""Prints, as JSON, what the packages in the given folder say of models' prices and shutdowns."""

import dataclasses
import datetime
import decimal
import json
import pathlib
import sys
from importlib.metadata import version

folder = pathlib.Path(sys.argv[1])
sys.path.insert(0, str(folder))

from genai_prices.data import providers  # noqa: E402

# LiteLLM's name for each maker's own API, and ours.
MAKERS = {
    'openai': 'openai',
    'anthropic': 'anthropic',
    'gemini': 'google',
    'xai': 'x-ai',
    'mistral': 'mistral',
    'deepseek': 'deepseek',
}


def plain(value):
    """The package's objects in the form that its JSON feed has."""
    if isinstance(value, decimal.Decimal):
        return float(value)
    if isinstance(value, (datetime.date, datetime.time)):
        return value.isoformat()
    if dataclasses.is_dataclass(value):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    else:
        fields = vars(value)
    return {name.rstrip('_'): each for name, each in fields.items() if each is not None}


shutdowns = {maker: {} for maker in MAKERS.values()}
listed = json.loads((folder / 'litellm' / 'model_prices_and_context_window_backup.json').read_text('utf-8'))
for name, model in sorted(listed.items()):
    provider = model.get('litellm_provider')
    model_id = name.removeprefix(f'{provider}/').lower()
    if provider in MAKERS and 'deprecation_date' in model and '/' not in model_id:
        shutdowns[MAKERS[provider]][model_id] = model['deprecation_date']

versions = {name: version(name) for name in ['genai-prices', 'litellm']}
json.dump({'versions': versions, 'feed': providers, 'shutdowns': shutdowns}, sys.stdout, default=plain)
