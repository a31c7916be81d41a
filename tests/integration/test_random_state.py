import pytest
import torch


def draw(device, **options):
    return torch.rand(8, device=device, **options).tolist()


def test_torch_manual_seed_reaches_the_device(device):
    torch.manual_seed(3)
    first, second = draw(device), draw(device)
    torch.manual_seed(3)
    assert draw(device) == first != second
    assert torch.ort.initial_seed() == 3


def test_manual_seed_is_for_the_current_device_alone(test_provider):
    torch.ort.manual_seed_all(1)
    with torch.ort.device(test_provider):
        torch.ort.manual_seed(2)
    assert [generator.initial_seed() for generator in torch.ort.default_generators[:3]] == [1, 2, 1]


def test_random_seeds():
    torch.ort.seed_all()
    (seed,) = {generator.initial_seed() for generator in torch.ort.default_generators}
    torch.ort.seed()
    assert len({0, seed, torch.ort.initial_seed()}) == 3


def test_drawing_leaves_the_hosts_generator_alone(device):
    before = torch.get_rng_state()
    draw(device)
    torch.nn.functional.dropout(torch.ones(8, device=device)).cpu()
    assert torch.equal(torch.get_rng_state(), before)


def test_state_of_every_device(test_provider):
    states = torch.ort.get_rng_state_all()
    expected = draw("ort:0"), draw(test_provider)
    torch.ort.set_rng_state_all(states)
    assert (draw("ort:0"), draw(test_provider)) == expected


def test_fork_rng(device):
    with torch.random.fork_rng([device], device_type="ort"):
        inside = draw(device)
    assert draw(device) == inside


def test_own_generator(device):
    generator = torch.Generator(device).manual_seed(5)
    default, twin = torch.ort.get_rng_state(device), generator.clone_state()
    assert draw(device, generator=generator) == draw(device, generator=twin) != draw(device, generator=twin)
    assert torch.equal(torch.ort.get_rng_state(device), default)


def test_bad_generators_and_states_are_refused():
    with pytest.raises(RuntimeError, match="Expected a 'ort' device type for generator"):
        draw("ort", generator=torch.Generator())
    with pytest.raises(RuntimeError, match="RNG state"):
        torch.ort.set_rng_state(torch.get_rng_state())
    with pytest.raises(ValueError, match="Expected an ort device"):
        torch.ort.get_rng_state("cpu")
