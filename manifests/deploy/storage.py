"""Who downloads the weights, and with which credentials, proxy and CA. A manifest only refers to those."""

import ssl
from dataclasses import dataclass, field
from pathlib import Path

from manifests.deploy import Refused
from manifests.deploy.cluster import Namespace, Object, annotations_of, secret_values
from manifests.deploy.settings import Settings

# By the address's scheme: the variables of the tool that downloads it. The first ones are what a Secret must hold.
REQUIRED = {"hf": ("HF_TOKEN",), "s3": ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")}
OPTIONAL = {"hf": ("HF_ENDPOINT",), "s3": ("AWS_SESSION_TOKEN", "AWS_DEFAULT_REGION", "AWS_ENDPOINT_URL")}
MOUNTED = ("pvc", "oci")
CONNECTION_ENDPOINT = "AWS_S3_ENDPOINT"  # where an OpenShift AI connection has AWS_ENDPOINT_URL
CA_KEY, CA_FOLDER = "ca.crt", "/var/run/download-ca"
CA_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "AWS_CA_BUNDLE")


@dataclass(frozen=True)
class Access:
    """What a download needs."""

    secret: str  # the name of ours, which holds `values`
    values: dict[str, str] = field(repr=False)
    users_secret: str = ""
    users_keys: tuple[str, ...] = ()
    version: str = ""  # it changes with either Secret, so that a corrected token makes a new pod

    def env(self) -> list[Object]:
        """The variables of the container that downloads."""
        sources = {}
        for key in self.users_keys:
            users_key = CONNECTION_ENDPOINT if key == "AWS_ENDPOINT_URL" else key
            sources[key] = {"name": self.users_secret, "key": users_key, "optional": True}
        sources |= {key: {"name": self.secret, "key": key} for key in sorted(self.values) if key != CA_KEY}
        env: list[Object] = [{"name": key, "valueFrom": {"secretKeyRef": source}} for key, source in sources.items()]
        if CA_KEY in self.values:
            env += [{"name": name, "value": f"{CA_FOLDER}/{CA_KEY}"} for name in CA_VARIABLES]
        return env

    def grant(self, container: Object, pod: Object) -> None:
        container.setdefault("env", []).extend(self.env())
        if CA_KEY in self.values:
            secret = {"secretName": self.secret, "items": [{"key": CA_KEY, "path": CA_KEY}]}
            mount(container, pod, "download-ca", CA_FOLDER, {"secret": secret})


def mount(container: Object, pod: Object, name: str, path: str, source: Object) -> None:
    container.setdefault("volumeMounts", []).append({"name": name, "mountPath": path})
    if all(volume["name"] != name for volume in pod.setdefault("volumes", [])):
        pod["volumes"].append({"name": name, **source})


def scheme_of(uri: str) -> str:
    return uri.partition("://")[0]


def _variables(uri: str) -> tuple[str, ...]:
    return REQUIRED.get(scheme_of(uri), ()) + OPTIONAL.get(scheme_of(uri), ())


def from_settings(settings: Settings, uri: str, secret: str) -> Access:
    """A download gets the credentials of its own scheme alone, whatever else the shell has."""
    scheme, users_secret = scheme_of(uri), settings.get("STORAGE_SECRET", "")
    if users_secret and scheme not in REQUIRED:
        raise Refused(f"STORAGE_SECRET is for hf:// and s3://, not {scheme}://. For oci://, use PULL_SECRET.")
    if scheme in MOUNTED:
        return Access(secret, {})
    values = _network(settings)
    if users_secret:
        return Access(secret, values, users_secret, _variables(uri))
    given = {name: settings.text(name) for name in _variables(uri) if settings.text(name)}
    missing = [name for name in REQUIRED.get(scheme, ()) if name not in given]
    if missing and len(missing) < len(REQUIRED[scheme]):
        raise Refused(f"Export {missing[0]} too.")
    if missing and scheme == "s3":  # a region alone is no reason to take the download from KServe
        given.pop("AWS_DEFAULT_REGION", None)
    if "AWS_ENDPOINT_URL" in given:
        given["AWS_ENDPOINT_URL"] = _as_url(given["AWS_ENDPOINT_URL"])
    return Access(secret, values | given)


def _network(settings: Settings) -> dict[str, str]:
    """Not HTTPS_PROXY itself: that is this machine's way out, which is seldom the cluster's."""
    values = {}
    if proxy := settings.get("DOWNLOAD_PROXY", ""):
        direct = settings.get("DOWNLOAD_NO_PROXY", "").replace(",", " ").split()
        values = {"HTTPS_PROXY": proxy, "HTTP_PROXY": proxy, "NO_PROXY": ",".join(["localhost", "127.0.0.1", *direct])}
    if file := settings.text("DOWNLOAD_CA"):
        path = Path(file).expanduser()
        try:
            ssl.create_default_context(cafile=path)
            values[CA_KEY] = path.read_text(encoding="utf-8-sig", errors="replace")
        except OSError as error:
            raise Refused(f"Set DOWNLOAD_CA to a file of PEM certificates. {path}: {error.strerror}.") from None
    return values


def _as_url(endpoint: str, https: bool = True) -> str:
    return endpoint if "://" in endpoint else f"{'https' if https else 'http'}://{endpoint}"


def from_cluster(namespace: Namespace, access: Access, uri: str, earlier_secret: str) -> Access:
    """Add what the namespace knows: the user's Secret, or the credentials of the last deployment."""
    if access.users_secret:
        return _with_users_secret(namespace, access, uri)
    earlier = secret_values(namespace.find("secret", earlier_secret))
    stored = {name: earlier[name] for name in _variables(uri) if name in earlier}
    given = {name: value for name, value in access.values.items() if name in _variables(uri)}
    # A shell that lacks the token must not take a service down. A token never goes on to another endpoint.
    if given.items() < stored.items() and stored.keys() >= set(REQUIRED[scheme_of(uri)]):
        print(f"Keeping {', '.join(name for name in stored if name not in given)} from Secret {earlier_secret}.")
        return Access(access.secret, access.values | stored)
    return access


def _with_users_secret(namespace: Namespace, access: Access, uri: str) -> Access:
    secret = namespace.find("secret", access.users_secret)
    if not secret:
        raise Refused(f"STORAGE_SECRET: there is no Secret {access.users_secret} in {namespace.name}.")
    held, notes = secret_values(secret), annotations_of(secret)
    if missing := [key for key in REQUIRED[scheme_of(uri)] if key not in held]:
        raise Refused(f"STORAGE_SECRET: Secret {access.users_secret} has no key {' or '.join(missing)}.")
    values = dict(access.values)
    if scheme_of(uri) == "s3":  # a Secret that was made for KServe has these as annotations
        places = (
            held.get(CONNECTION_ENDPOINT),
            held.get("AWS_ENDPOINT_URL"),
            notes.get("serving.kserve.io/s3-endpoint"),
        )
        if endpoint := next(filter(None, places), "").strip():
            values["AWS_ENDPOINT_URL"] = _as_url(endpoint, notes.get("serving.kserve.io/s3-usehttps") != "0")
        if region := notes.get("serving.kserve.io/s3-region"):
            values["AWS_DEFAULT_REGION"] = region
    # Nor does an empty key reach the downloader, as a connection with no region has one.
    keys = tuple(key for key in access.users_keys if held.get(key))
    return Access(access.secret, values, access.users_secret, keys, secret["metadata"]["resourceVersion"])
