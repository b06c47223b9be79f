import pytest

from moorage_solver.devices import Capacity, Traits
from moorage_solver.selectors import cel
from tests.unit.solver.world import World, ask, claim, device, devices_of

DEVICE = Traits(
    "d",
    (
        ("d/firmware", ("version", "1.2.3-rc.1+b7")),
        ("d/index", ("int", 1)),
        ("d/model", ("string", "A100-40")),
        ("d/modes", ("string", ("mig", "mps"))),
        ("d/versions", ("version", ("1.0.0", "2.0.0"))),
        ("e/address", ("string", "10.1.2.3")),
    ),
    ("d", "e"),
    (Capacity("d/memory", "memory", 2**30 * 10**9, None),),
)


def spelled(expression):
    return expression.replace("A.", 'device.attributes["d"].').replace(
        "C.", 'device.capacity["d"].'
    )


def run(expression):
    return cel.selector(spelled(expression)).matches(DEVICE)


TRUE = """
has(device.driver) && has(device.attributes) && !device.allowMultipleAllocations
cel.bind(d, device, d.driver == "d" && d.attributes["nowhere"].size() == 0)
device.attributes["no" + "where"] == {} && device.capacity.nowhere == {}
!("nowhere" in device.attributes) && "e" in device.attributes && size(device.attributes) == 2
has(device.attributes.nowhere) && device.attributes[?"nowhere"].hasValue()
device.attributes.map(domain, domain) == ["d", "e"]
device.attributes["d"].map(name, name) == ["firmware", "index", "model", "modes", "versions"]
device.attributes.exists(domain, values, "address" in values && domain == "e")
device.attributes[device.driver].index == 1 && A.?absent.orValue(2) == 2
A.absent == 1 || true
string(A.index) == "1" && string(A.modes[0]) == "mig" && string(bytes(A.model)) == A.model
!(A.absent == 1 && false) && A.index != "1" && A.index < 1.5 && size(A.model) > 1.5
A.modes.includes("mig") && A.index.includes(1) && !A.index.includes(true) && "mps" in A.modes
A.versions.includes(semver("2.0.0")) && A.versions.indexOf(semver("2.0.0")) == 1
A.firmware == semver("1.2.3-rc.1") && A.firmware.isLessThan(semver("1.2.3"))
A.firmware.minor() == 2 && semver("v01.2", true) == semver("1.2.0") && !isSemver("1.2")
C.memory == quantity("1024Mi") && C.memory.add(1).asInteger() == 1073741825
C.memory.sub(quantity("2Gi")).sign() == -1 && !quantity("1.5").isInteger() && !isQuantity("x")
quantity("500m").asApproximateFloat() == 0.5 && C.memory.compareTo(quantity("1G")) == 1
A.model.find("[0-9]+") == "100" && A.model.find("x") == "" && A.model.matches("^A\\\\d+")
A.model.findAll("[0-9]*") == ["", "100", "40"] && A.model.findAll("[0-9]", 2) == ["1", "0"]
!"aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa".find("(a+)+b").contains("a")
A.model.substring(5, 7) == "40" && A.model.split("-").join("_").lowerAscii() == "a100_40"
A.model.indexOf("0", 3) == 3 && A.model.indexOf("0", 99) == -1 && A.model.lastIndexOf("0", 5) == 3
[1, 2].sum() == 3 && [2, 1].min() == 1 && ["a", "b"].max() == "b" && A.modes.isSorted()
[1, 2, 1].lastIndexOf(1) == 2 && [2, 1].sort() == [1, 2] && sets.contains(A.modes, ["mig"])
{"a": 1}.transformMap(k, v, v + 1).a == 2 && {"b": 1, "a": 2}.transformList(k, v, v) == [2, 1]
A.modes.transformList(i, mode, i) == [0, 1] && [5].transformMapEntry(i, v, {v: i})[5] == 0
cidr("10.0.0.0/8").containsIP(device.attributes["e"].address) && ip("::1").isLoopback()
cidr("10.1.2.3/8").masked() == cidr("10.0.0.0/8") && !isIP("1.2.3") && ip("1.2.3.4").family() == 4
"""


@pytest.mark.parametrize("expression", TRUE.strip().splitlines())
def test_holds(expression):
    assert run(expression)
    assert not run(f"!({expression})")


@pytest.mark.parametrize(
    ("expression", "error"),
    [
        ("A.absent == 1", "no such key: absent"),
        ('device.attributes["nowhere"].model == 1', "no such key: model"),
        ("A.model > 0", "no such overload"),
        ('A.firmware.isLessThan(quantity("1"))', "no such overload"),
        ('A.firmware != "1.2.3"', "a version compares only with another"),
        ('string(A.firmware).startsWith("1.2")', "a version compares only with another"),
        ('A.versions.exists(v, string(v) == "1.0.0")', "a version compares only with another"),
        ('string(A.versions[0]) == "1.0.0"', "a version compares only with another"),
        ("size(A.firmware) > 0", "no such overload"),
        ("A.model", "gave string, not bool"),
        ('quantity("1.5").asInteger() == 1', "cannot convert"),
        ('A.model.substring(0, 8) == ""', "out of range"),
        ('A.model.find("(") == ""', "invalid regular expression"),
        ("lists.range(200).all(x, lists.range(200).all(y, true))", "10,000 iterations"),
    ],
)
def test_fails_on_a_device(expression, error):
    compiled = cel.selector(spelled(expression))
    with pytest.raises(cel.SelectorError, match=error):
        compiled.matches(DEVICE)


def nested(template, seed, end, depth=9):
    binds = "".join(f"cel.bind(v, {template}, " for _ in range(depth))
    return f"cel.bind(v, {seed}, {binds}{end}{')' * (depth + 1)}"


@pytest.mark.parametrize(
    ("expression", "error"),
    [
        ("device.drvier == 1", "undefined field 'drvier'"),
        ("device.driver == 1", "no matching overload"),
        ('C.memory > quantity("1")', "no matching overload"),
        ('C.memory.isGreaterThan("1Gi")', r"Compare it so: .compareTo\(quantity"),
        ('A.firmware >= semver("1.0.0")', r"Compare it so: .compareTo\(semver"),
        ('"text"', "must evaluate to bool"),
        ("1 +", "Syntax error"),
        ('"\0" == ""', "NUL"),
        ("(" * 40 + "true" + ")" * 40, "recursion limit"),
        ('url("https://example.com").getHost() == ""', "url is part of Kubernetes' CEL"),
        ('format.uuid().validate("").hasValue()', "format is part of Kubernetes' CEL"),
        ("[0,1,2,3,4,5,6,7,8,9].all(x, " * 7 + "true" + ")" * 7, "too complex"),
        (nested("v+v+v+v+v+v+v+v", '"0123456789"', 'v == ""'), "too complex"),
        (nested("[v,v,v,v,v,v,v,v]", "[1]", "v == v"), "too complex"),
        (nested('v.replace("", v)', '"0123456789"', 'v == ""', 4), "too complex"),
        (nested("[v,v,v,v,v,v,v,v].join(v)", '"0123456789"', 'v == ""'), "too complex"),
        (nested("v.map(x, v).flatten()", "[1, 2, 3]", "v == []", 5), "too complex"),
        ("lists.range(A.index).size() > 0", "too complex"),
        (r'lists.range(99).all(x, "".matches("\\pL{900}"))', "too complex"),
    ],
)
def test_is_refused(expression, error):
    with pytest.raises(cel.SelectorError, match=error):
        cel.selector(spelled(expression))


@pytest.mark.parametrize(
    ("expression", "reads"),
    [
        ('device.driver == "d" && C.memory == quantity("1")', set()),
        ('"e" in device.attributes && device.attributes.all(d, d != "")', set()),
        ('A.model == "" && "x" in device.attributes["e"] && has(A.y)', {"model", "x", "y"}),
        ('cel.bind(a, device.attributes[device.driver], a.?x.hasValue() && a["y"])', {"x", "y"}),
        ("device.attributes.exists(d, values, values.model == d)", {"model"}),
        ("cel.bind(device, {'attributes': {'d': {'x': 1}}}, A.x == 1)", set()),
        ('device.attributes["d"][A.model] == 1', None),
        ('size(device.attributes["d"]) > 1', None),
        ('[device.attributes["d"]].all(values, values.x)', None),
        ('device.attributes["d"].exists(name, name == "x")', None),
    ],
)
def test_knows_which_attributes_it_reads(expression, reads):
    assert cel.selector(spelled(expression)).reads == reads


def test_a_broken_selector_fails_only_its_own_pod_and_has_no_fallback():
    world = World().node("n", [device("d", model="A")])
    outcome = world.run(claim(r=[ask(1, "a.modle == 1"), ask()]))
    assert outcome.category == "selector"
    assert "lab.example.com/modle; the closest is lab.example.com/model" in outcome.explanation
    assert devices_of(world.run(claim(r=[ask(), ask(1, "a.modle == 1")]))) == ["d"]


def test_a_selector_is_not_run_on_a_device_that_is_in_use():
    world = World().node("n", [device("old"), device("new", model="A")])
    assert world.ask(claim(r=ask(1, 'a.model == "A"'))).category == "selector"
    world.hold("n", "old")
    assert devices_of(world.ask(claim(r=ask(1, 'a.model == "A"')))) == ["new"]
