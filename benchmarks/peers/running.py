"""How a peer runs: in float32 on the CPU or, for the GPU benchmark, compiled and in bfloat16."""

import os

import torch

IS_FAST = "PEER_BFLOAT16" in os.environ
DEVICE = "cuda" if IS_FAST and torch.cuda.is_available() else "cpu"
_STEPS_A_LINE = int(os.environ.get("PEER_LOG_EVERY", 1))


def placed(model: torch.nn.Module) -> torch.nn.Module:
    """Compiling each layer, and not the whole, lets the layers share one compilation."""
    if IS_FAST:
        for module in model.to(DEVICE).modules():
            if type(module).__name__ in ("BertLayer", "ModernBertEncoderLayer"):
                module.compile()
    return model


def autocast() -> torch.autocast:
    return torch.autocast(DEVICE, torch.bfloat16, enabled=IS_FAST)


def update(loss: torch.Tensor, model: torch.nn.Module, optimizer: torch.optim.Optimizer) -> None:
    loss.backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    optimizer.zero_grad()


def report(step: int) -> None:
    """It waits for the GPU only when it prints."""
    if step % _STEPS_A_LINE == 0:
        if DEVICE == "cuda":
            torch.cuda.synchronize()
        print("Step", step, flush=True)
