"""The Image tab: corrupt an image, check it and repair it."""

import json
from dataclasses import dataclass
from typing import Any

import gradio as gr
from PIL import Image

from bnf.errors import InputError
from bnf.files.images import read_image
from bnf.injection import Objective
from bnf.ui import components, queues
from bnf.ui.components import PRIVATE_EVENT, Updates
from bnf.ui.services import Services
from bnf.ui.views import ViewTrigger, bind_view
from bnf.vision.photos import PHOTOS, example_photo
from bnf.vision.results import Denoised
from bnf.vision.strengths import STRENGTHS
from bnf.viz import terms
from bnf.viz.image.images import draw_crop_preview
from bnf.viz.image.view import AddedDamage, build_ascent_figure, render_image_view
from bnf.viz.templating import macros

UPLOADED = "Your upload"
CAPTURED = "From your camera or clipboard"
CHARTS_LABEL = "Compare before and after, and see the charts"
CORRUPTION_NAMES = {
    "none": "nothing",
    "pgd": "an attack",
    "noise": "noise",
    "patch": "a patch of noise",
    "salt_and_pepper": "black and white specks",
    "blur": "blur",
    "motion": "motion blur",
    "jpeg": "JPEG compression",
    "pixelate": "pixelation",
    "contrast": "low contrast",
    "darkness": "darkness",
    "fog": "fog",
    "speckle": "speckle (not trained on)",
    "rain": "rain (not trained on)",
    "fgsm": "an attack in one step",
    "momentum": "an attack with momentum",
    "l2": "an attack that may be stronger in places",
}
CORRUPTIONS = [(name[0].upper() + name[1:], kind) for kind, name in CORRUPTION_NAMES.items()]
SELECT_PHOTO = """(selected, corruption, isChosen) => {{
    const name = {name} ?? selected;
    return [name, {own_names}.includes(name) && !isChosen ? "none" : corruption];
}}"""
OBJECTIVES = [("Towards the picture that comes back (ours)", "inverse"), ("Along ITR's gradient (the paper's)", "raw")]
EXAMPLES = {
    "An attacked coffee": ("Coffee", "pgd"),
    "A pixelated coffee": ("Coffee", "pixelate"),
    "A faded coffee": ("Coffee", "contrast"),
    "A speckled cat": ("Cat", "salt_and_pepper"),
    "A patch of noise": ("Tripod", "patch"),
    "A clean cat": ("Cat", "none"),
    "Not a photo of a thing": ("Gravel", "none"),
}
"""The photo and the corruption, which has its default strength. The tab opens on the first."""
ATTACK = macros.render_term("attack", "A change that is too faint to see, computed to make the classifier wrong.")
METHOD = """
The inverse reads the classifier's input layer, and was trained to return the clean picture.
**ITR** is the fraction of each region's information that comes back:
(log P(pixels | layer) − log P0(pixels)) / −log P0(pixels), where P0 is what the neighbouring pixels alone predict.
It is 1 for a clean region. It is near or below 0 where the inverse returns something else, or knows that detail is
missing.

A picture is called damaged when its ITR is below a threshold, which was set on clean pictures of many kinds. The
inverse also names the likely causes. The other warnings rest on the classifier's own scores, and not on ITR.

Repair is gradient ascent on ITR: it moves the picture towards the one that comes back. The paper follows ITR's
gradient through the layer and through P0 as well; try it to see why that failed.

In the literature the four attacks are called PGD, FGSM, momentum FGSM and L2 PGD. This is a tool for diagnosis and
clean-up: an attacker who knows of it can get past it.
"""


@dataclass(frozen=True)
class _Trial:
    """One image's corruption, check and repair."""

    form_values: dict[str, Any]
    """The form's values, under the names that links give them."""
    crop_preview: Image.Image
    added: AddedDamage | None
    repair: Denoised


class _Charts:
    """A collapsed section that compares the input with its repair. It is hidden for an unchanged image."""

    def __init__(self) -> None:
        with (
            gr.Column(visible=False, elem_id="image-charts") as self.section,
            components.add_accordion(CHARTS_LABEL),
            gr.Row(),
        ):
            with gr.Column(scale=2, min_width=260):
                self.comparison = gr.ImageSlider(
                    label="Before and after repair", format="png", interactive=False, buttons=[], elem_id="image-slider"
                )
            with gr.Column(scale=3, min_width=260):
                self.curves = gr.Plot(show_label=False, container=False, elem_id="image-curves")
        self.outputs = [self.section, self.comparison, self.curves]

    def get_updates(self, repair: Denoised) -> Updates:
        """Return the updates that show `repair`."""
        if not repair.changed:
            return {self.section: gr.update(visible=False)}
        return {
            self.section: gr.update(visible=True),
            self.comparison: (repair.before.picture, repair.picture),
            self.curves: build_ascent_figure(repair),
        }


def _build_camera() -> gr.Image:
    camera = gr.Image(label="Take or paste one", sources=["webcam", "clipboard"], height=280, elem_id="image-camera")
    # Gradio would decode the image itself, without the limits of our reader.
    camera.preprocess = lambda payload: payload.path if payload else None
    return camera


def _format_strength_label(kind: str) -> str:
    return f"Strength ({STRENGTHS[kind].unit})"


def _build_strength_slider(corruption: gr.Dropdown) -> gr.Slider:
    """Build a slider whose range and unit follow `corruption`. A script updates it, so no click can race it."""
    kind = corruption.value
    max_strength = max(strength.maximum for strength in STRENGTHS.values())  # The server knows only this range.
    slider = gr.Slider(
        0,
        max_strength,
        STRENGTHS[kind].default,
        label=_format_strength_label(kind),
        buttons=[],
        elem_id="image-strength",
    )
    ranges = {}
    for name, strength in STRENGTHS.items():
        limits = {"minimum": strength.minimum, "maximum": strength.maximum, "step": strength.step}
        ranges[name] = gr.update(**limits, label=_format_strength_label(name), visible=name != "none")
    # With no triggers, Gradio listens to the page's loading and to each change of the input.
    gr.on(None, None, corruption, slider, js=_build_lookup_script(ranges), **PRIVATE_EVENT)
    return slider


def _build_lookup_script(table: dict[str, Any]) -> str:
    """Build a script that returns the table's entry for its argument."""
    return f"(key) => ({json.dumps(table)})[key]"


def _read_selected_image(name: str, uploaded: str | None, captured: str | None) -> Image.Image:
    paths = {UPLOADED: uploaded, CAPTURED: captured}
    if name not in paths:
        return example_photo(name)
    path = paths[name]
    if path is None:
        raise InputError("Upload, take or paste a picture first, or choose one of ours.")
    return read_image(path)


def _build_example_rows() -> dict[str, dict[str, Any]]:
    rows = {}
    for label, (photo, kind) in EXAMPLES.items():
        rows[label] = {"picture": photo, "corruption": kind, "strength": STRENGTHS[kind].default}
    return rows


def build(services: Services) -> None:
    """Lay out the tab and wire its events."""

    def run_trial(
        uploaded: str | None,
        name: str,
        kind: str,
        strength: float,
        objective: Objective,
        force: bool,
        captured: str | None,
    ) -> _Trial:
        image, guard = _read_selected_image(name, uploaded, captured), services.guard()
        repair = guard.denoise(guard.corrupt(image, kind, strength), objective=objective, force=force)
        is_corrupted = kind != "none" and strength != 0
        added = AddedDamage(CORRUPTION_NAMES[kind], guard.check(image)) if is_corrupted else None
        form_values = {
            "picture": name,
            "corruption": kind,
            "strength": strength,
            "objective": objective,
            "force": force,
        }
        return _Trial(form_values, draw_crop_preview(image, guard.compute_crop_box(image)), added, repair)

    components.add_intro(
        "Did the classifier see what is in the picture?",
        f"Blur, noise or an {ATTACK} can fool a model that labels photos. An {terms.INVERSE} redraws the picture "
        "from what the model saw. What does not come back was damage, and what does is the repair.",
    )
    objective = gr.Radio(OBJECTIVES, value="inverse", label="Direction of the repair", render=False)
    force = gr.Checkbox(label="Repair even a picture that looks untouched", render=False)
    with components.add_form():
        first_photo, first_kind = next(iter(EXAMPLES.values()))
        with gr.Row():
            photo = gr.Dropdown([*PHOTOS, UPLOADED, CAPTURED], value=first_photo, label="Picture", filterable=False)
            corruption = gr.Dropdown(CORRUPTIONS, value=first_kind, label="Damage to add", filterable=False)
            strength = _build_strength_slider(corruption)
        with components.add_action_row():
            run = gr.Button("Check and repair", variant="primary")
            upload = gr.UploadButton("Upload a picture")
        with components.add_accordion("Use the camera, or paste a picture"):
            camera = _build_camera()
        error_display = components.add_error_display()
        fields = {"upload": upload, "picture": photo, "corruption": corruption, "strength": strength}
        fields |= {"objective": objective, "force": force, "camera": camera}
        examples = components.Examples(services, "image", fields, _build_example_rows(), run_trial)
    view = components.add_result_view("image-result")
    charts = _Charts()
    components.add_rating(
        services,
        "image",
        components.build_record_query("image-result"),
        stores="the verdict and scores, but no picture",
    )
    with components.add_accordion("How it works, and other ways to repair"):
        gr.Markdown(METHOD)
        objective.render()
        force.render()

    def render_trial(trial: _Trial) -> Updates:
        record = macros.render_record(trial.form_values | trial.repair.to_dict())
        link = macros.render_link(**trial.form_values) if trial.form_values["picture"] in PHOTOS else ""
        content = render_image_view(trial.repair, trial.crop_preview, trial.added)
        return {view: content + record + link} | charts.get_updates(trial.repair)

    @queues.IMAGES
    def check(*values: Any) -> Updates:
        return render_trial(run_trial(*values))

    defaults = {kind: allowed.default for kind, allowed in STRENGTHS.items()}
    components.clear_view_on([upload.upload, camera.input], view, hide=[charts.section])
    # An example's corruption must not reach the visitor's own image, so the browser tracks who chose it.
    is_chosen = gr.Checkbox(value=False, visible="hidden")
    gr.on([corruption.input, strength.release], None, None, is_chosen, js="() => true", **PRIVATE_EVENT)
    examples.then(None, None, is_chosen, js="() => false", **PRIVATE_EVENT)

    def select_photo(trigger: Any, name: str | None = None) -> Any:
        """On `trigger`, select the image `name`, or keep the selection if it is None. Returns the next trigger."""
        script = SELECT_PHOTO.format(name=json.dumps(name), own_names=json.dumps([UPLOADED, CAPTURED]))
        return trigger(None, [photo, corruption, is_chosen], [photo, corruption], js=script, **PRIVATE_EVENT).then

    triggers = [
        run.click,
        examples.then,
        strength.release,
        corruption.input(None, corruption, strength, js=_build_lookup_script(defaults), **PRIVATE_EVENT).then,
        select_photo(photo.input),
        select_photo(upload.upload, UPLOADED),
        select_photo(camera.input, CAPTURED),
    ]
    handler, inputs = examples.wrap_handler(render_trial, fallback=check), list(fields.values())
    view_triggers = [ViewTrigger(trigger, handler, inputs) for trigger in triggers]
    bind_view(*view_triggers, view=view, outputs=charts.outputs, error_display=error_display)


TAB = components.Tab("image", "Image", position=3, build=build)
