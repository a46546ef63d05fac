import pytest
from hypothesis import settings
from support import fitted

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def classifier():
    return fitted()


@pytest.fixture(scope="session")
def multi_label_classifier():
    return fitted(multi_label=True)


@pytest.fixture(scope="session")
def model_path(classifier, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "tickets.textcnn"
    classifier.save(path)
    return path
