"""The model, cut down so that a few processor cores can train it."""

from transformers import AutoModelForCausalLM, PreTrainedModel


def load_model(name: str, layers: int) -> PreTrainedModel:
    model = AutoModelForCausalLM.from_pretrained(name, n_layer=layers)
    # The vocabulary has five times the weights of a layer.
    model.get_input_embeddings().requires_grad_(False)
    return model
