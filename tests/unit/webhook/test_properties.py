import copy

import jsonpatch
from hypothesis import given
from hypothesis import strategies as st

from shared.admission import SAFETY_RULES, AdmissionSettings
from shared.podspec.merge import merge
from tests.unit.podspec.strategies import SEEDED, podspecs
from tests.unit.webhook.pods import admit, pool_pod, respond
from webhook import diff
from webhook.mutation import Mutation

SETTINGS = {"enable_istio": True, "allow_unsafe": SAFETY_RULES}
FOLLOWERS = {
    "priorityClassName": {"priority", "preemptionPolicy"},
    "serviceAccountName": {"serviceAccount"},
    "serviceAccount": {"serviceAccountName"},
    "terminationGracePeriodSeconds": {"containers"},
    "securityContext": {"containers"},
}

patches = podspecs.map(lambda spec: merge({}, spec))
environments = podspecs.filter(lambda spec: not spec.get("automountServiceAccountToken"))
keys = st.text("a/~01-", max_size=2)
documents = st.recursive(
    st.none() | st.booleans() | st.integers(0, 1) | keys,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys.filter("-".__ne__), inner, max_size=3),
)


@SEEDED
@given(documents, documents)
def test_an_independent_library_turns_the_diff_into_the_target(old, new):
    old, new = {"root": old}, {"root": new}
    assert jsonpatch.apply_patch(old, diff.json_patch(old, new)) == new
    assert diff.json_patch(new, copy.deepcopy(new)) == []


@SEEDED
@given(patches, environments)
def test_the_patch_applies_changes_only_what_is_named_and_is_empty_the_second_time(patch, podspec):
    pod = pool_pod(podspec)
    admitted = admit(pod, patch, **SETTINGS)
    assert admitted == Mutation(AdmissionSettings(**SETTINGS), patch).admit(pod).pod
    assert pod == pool_pod(podspec)
    assert "patch" not in respond(admitted, patch, **SETTINGS)

    named = {*patch, *podspec}
    named |= {follower for key in named for follower in FOLLOWERS.get(key, ())}
    for key in {*pod["spec"], *admitted["spec"]} - named:
        assert admitted["spec"][key] == pod["spec"][key]
    if not named & {"terminationGracePeriodSeconds", "securityContext"}:
        assert admitted["spec"]["containers"][1] == pod["spec"]["containers"][1]


@SEEDED
@given(patches, environments)
def test_a_replica_with_another_stamp_adds_no_duplicates(patch, podspec):
    once = admit(pool_pod(podspec), patch, **SETTINGS)
    twice = admit(once, patch, **SETTINGS, istio_inject=True)
    for key in ("containers", "initContainers", "volumes", "tolerations", "imagePullSecrets", "hostAliases"):
        assert len(twice["spec"].get(key, ())) == len(once["spec"].get(key, ()))
