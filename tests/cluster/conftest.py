from tests.cluster.support import site, spy  # noqa: F401
