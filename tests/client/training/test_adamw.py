import torch
from hypothesis import given
from hypothesis import strategies as st

from sitecal_client.training.adamw import AdamW


@given(rate=st.floats(1e-5, 0.1), decay=st.floats(0, 1), pause=st.integers(0, 9))
def test_steps_equal_torchs_across_a_pause(rate, decay, pause):
    generator = torch.Generator().manual_seed(0)
    ours = torch.randn(40, generator=generator)
    theirs = ours.clone().requires_grad_()
    oracle = torch.optim.AdamW([theirs], rate, weight_decay=decay)
    adamw = AdamW(ours, decay)
    adamw.load(None, rate)
    for step in range(10):
        if step == pause:
            state, adamw = adamw.state(), AdamW(ours, decay)
            adamw.load(state, rate)
        # Down to gradients that epsilon outweighs.
        theirs.grad = torch.randn(40, generator=generator) * torch.logspace(-10, 2, 40)
        adamw.step(theirs.grad)
        oracle.step()
    torch.testing.assert_close(ours, theirs.detach(), rtol=1e-5, atol=1e-6)
