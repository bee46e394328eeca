"""Two rounds of the paper's method against random, on the VOC and BDD100K samples."""

from benchmarks.studies import parser, print_table, reproduce, study
from talisman.workspace.layout import Step


def main() -> None:
    arguments = parser(__doc__).parse_args()
    steps = [Step(0), *(Step(0, name, n) for name in ("flmi", "gcmi", "random") for n in (1, 2))]
    for dataset in arguments.datasets:
        results = reproduce(study(arguments, dataset, "detector"), steps)
        print_table(
            [dataset, "round", "target images", "target objects", "target AP", "mAP"],
            (
                [
                    step.strategy or "seed set",
                    step.round,
                    each["target_images_picked"],
                    each["target_objects_picked"],
                    100 * each["target_ap"],
                    100 * each["map"],
                ]
                for step, each in zip(steps, results, strict=True)
            ),
        )


if __name__ == "__main__":
    main()
