"""The Adam optimiser, with its state in module buffers."""

import torch
from torch import Tensor, nn
from torch.optim.adam import adam


class Adam(nn.Module):
    """Fused Adam through torch's functional API.

    As a module, it puts its moments in its owner's `state_dict`. `torch.optim.Adam` would cost
    more per step on networks this small, and its constructor imports `torch._dynamo` (about 1 s).
    """

    def __init__(self, network: nn.Module, weight_decay: float = 0.0) -> None:
        super().__init__()
        # Storing `network` itself would add its parameters to this module's state.
        self._get_parameters = network.parameters
        self._parameter_sizes = [parameter.numel() for parameter in network.parameters()]
        self._weight_decay = weight_decay
        self.first_moments = nn.Buffer(torch.zeros(sum(self._parameter_sizes)))
        self.second_moments = nn.Buffer(torch.zeros(sum(self._parameter_sizes)))
        self.step_count = nn.Buffer(torch.zeros(()))

    def step(self, loss: Tensor, learning_rate: float) -> None:
        """Compute the gradients of `loss` and update the network's parameters."""
        parameters = list(self._get_parameters())
        gradients = torch.autograd.grad(loss, parameters)
        with torch.no_grad():
            # `adam` increments every entry, so the parameters cannot use one tensor.
            step_counts = [self.step_count, *(self.step_count.clone() for _ in parameters[1:])]
            adam(
                [parameter.view(-1) for parameter in parameters],
                [gradient.reshape(-1) for gradient in gradients],
                list(self.first_moments.split_with_sizes(self._parameter_sizes)),
                list(self.second_moments.split_with_sizes(self._parameter_sizes)),
                max_exp_avg_sqs=[],
                state_steps=step_counts,
                fused=True,
                lr=learning_rate,
                beta1=0.9,
                beta2=0.999,
                weight_decay=self._weight_decay,
                eps=1e-8,
                amsgrad=False,
                maximize=False,
            )
