from tests.support.findings import Talk, tool


def after_a_change_to(*tools, reload=False):
    talk = Talk(tools=[tool("read", path="string")])
    talk.use(arguments={"path": "a"})
    if reload:
        talk.reload()
    talk.fields["tools"] = tools
    assert talk.finish().step == 2
    return talk.findings()


def test_it_shows_what_changed():
    (found,) = after_a_change_to(tool("read", path="integer"))
    assert (found.rule, found.step, found.subject) == ("tool_schema_changed", 2, "read")
    assert found.excerpt == "properties.path.type: string became integer"


def test_a_new_tool_and_a_new_description_are_no_change_of_schema():
    assert not after_a_change_to(tool("edit"), tool("read", "Reads.", path="string"))


def test_a_reload_forgets_the_schema():
    assert not after_a_change_to(tool("read", path="integer"), reload=True)
