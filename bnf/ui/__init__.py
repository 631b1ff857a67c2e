"""The Gradio app: one module a tab."""
