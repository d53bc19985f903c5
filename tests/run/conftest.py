from tests.training.fakes import fake_model, fake_sampler, quick_start  # noqa: F401
