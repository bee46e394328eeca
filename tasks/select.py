"""Pick the images to label next."""

from talisman.search.picks import Options, pick
from talisman.support.files import write_json
from talisman.support.parquet import write_table
from talisman.support.progress import say
from talisman.workspace.inputs import selection_inputs, served_targets
from talisman.workspace.layout import Step, Workspace


def run(workspace: Workspace, step: Step) -> None:
    problem, strategy, vectors = selection_inputs(workspace, step)
    settings = workspace.settings.select.model_dump(exclude={"grow_query"})
    options = Options(
        strategy, seed=[step.seed, step.round], served=served_targets(workspace, step), **settings
    )
    picked = pick(problem, vectors, options, workspace.cache)
    write_table(workspace.run(step) / "picks.parquet", picked.picks, picked.account.notes())
    if workspace.is_fleet:
        write_json(workspace.run(step) / "examples.json", picked.examples)
    say(
        "\n".join(
            [
                f"{strategy} picked {picked.picks.num_rows} of {problem.pool.num_rows:,} images",
                *picked.account.lines(),
            ]
        )
    )
