"""The variant x covariate test and the 2-df joint test, in float64."""

import torch
from torch import Tensor

# As for a variant, a product that the rest of the model explains to this share is not tested.
COLLINEAR_SHARE = 1e-10
FULL_LEVERAGE = 1 - 1e-8


def interaction_tests(
    dosages: Tensor, exposure: Tensor, frame: Tensor, traits: Tensor, df: int, robust: bool
) -> dict[str, Tensor]:
    """t_int, se_int and f_joint, as (traits, variants), from trait ~ covariates + g + g x exposure.

    dosages: (variants, samples), NaN where missing; exposure: (samples,), centred;
    frame: (rank, samples), orthonormal, spanning the intercept and covariates;
    traits: (traits, samples), free of those; df: of the model without the product.
    """
    centred = (dosages - dosages.nanmean(1, keepdim=True)).nan_to_num_()
    product = centred * exposure
    first, second = (rows - rows @ frame.T @ frame for rows in (centred, product))
    first = first / first.norm(dim=1, keepdim=True)
    second = second - (first * second).sum(1, keepdim=True) * first
    length = second.norm(dim=1)
    length = torch.where(length**2 > COLLINEAR_SHARE * product.square().sum(1), length, torch.nan)
    second = second / length[:, None]

    # With these two orthonormal, the effects along them are plain products.
    effects = traits @ first.T, traits @ second.T
    if robust:
        v11, v12, v22 = _sandwich(first, second, frame, traits, *effects)
    else:
        left = traits.square().sum(1, keepdim=True) - effects[0] ** 2 - effects[1] ** 2
        v11 = v22 = left / (df - 1) if df > 1 else torch.full_like(left, torch.nan)
        v12 = torch.zeros_like(left)
    wald = v22 * effects[0] ** 2 - 2 * v12 * effects[0] * effects[1] + v11 * effects[1] ** 2
    return {
        "t_int": effects[1] / v22.sqrt(),
        "se_int": v22.sqrt() / length,
        "f_joint": wald / (v11 * v22 - v12**2) / 2,
    }


def _sandwich(
    first: Tensor, second: Tensor, frame: Tensor, traits: Tensor, along: Tensor, across: Tensor
) -> list[Tensor]:
    """HC3 covariances of the two effects. Each squared residual is expanded into products."""
    fixed = frame.square().sum(0)
    leverage = fixed + first**2 + second**2
    weight = torch.where(leverage < FULL_LEVERAGE, (1 - leverage) ** -2, torch.nan)
    weight = torch.where(fixed < FULL_LEVERAGE, weight, 0.0)  # alone in its category: no say
    squares, covariances = traits.square(), []
    for pair in (weight * first * first, weight * first * second, weight * second * second):
        by_first, by_second = pair * first, pair * second
        covariances.append(
            squares @ pair.T
            - 2 * (along * (traits @ by_first.T) + across * (traits @ by_second.T))
            + along**2 * (by_first * first).sum(1)
            + 2 * along * across * (by_first * second).sum(1)
            + across**2 * (by_second * second).sum(1)
        )
    return covariances
