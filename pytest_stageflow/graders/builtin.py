"""The built-in graders, registered through the hook that users have too."""

import pluggy

from pytest_stageflow.core.lazy_types import LazyTypes


@pluggy.HookimplMarker("pytest")(trylast=True)
def pytest_stageflow_graders() -> LazyTypes:
    return LazyTypes(
        contains="graders.text:ContainsGrader",
        regex="graders.text:RegexGrader",
        schema="graders.structure:SchemaGrader",
        json="graders.structure:JsonGrader",
        field="graders.structure:FieldGrader",
        reference="graders.expected:ReferenceGrader",
        label="graders.expected:LabelGrader",
        number="graders.expected:NumberGrader",
        retrieval="graders.expected:RetrievalGrader",
        distance="graders.expected:DistanceGrader",
        similarity="graders.expected:SimilarityGrader",
        tool_calls="graders.agents.tool_calls:ToolCallsGrader",
        conversation_check="graders.agents.conversation:ConversationGrader",
        consumer_scope="graders.agents.conversation:ConsumerScopeGrader",
        file="graders.agents.workspace:FileGrader",
        command="graders.agents.workspace:CommandGrader",
        code="graders.code:JavaScriptGrader",
        python="graders.code:PythonGrader",
        group="graders.groups:GroupGrader",
        rubric="graders.judges.graders:RubricGrader",
        goal_reached="graders.judges.graders:GoalGrader",
        grounded="graders.judges.graders:GroundedGrader",
        pairwise="graders.judges.graders:PairwiseGrader",
        rule="graders.judges.graders:RuleGrader",
        handoff="graders.agents.conversation:HandoffGrader",
    )
