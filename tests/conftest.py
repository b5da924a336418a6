import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def reference_data():
    folder = os.environ.get("PARACAP_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("PARACAP_TEST_DATA does not name a folder with flickr8k/ and samples/")
    return Path(folder)
