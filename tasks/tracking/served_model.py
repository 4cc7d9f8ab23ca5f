"""The script that MLflow stores with a model and runs to serve it."""

from typing import Any

from mlflow.models import set_model
from mlflow.pyfunc.model import PythonModel


class Served(PythonModel):
    """A model with a predictor answers with predictions, and any other with embeddings."""

    def load_context(self, context: Any) -> None:
        from gcl_core.model import Model  # logging runs this script too, and should not load PyTorch

        self.model = Model.load(context.artifacts["model"])
        if self.model.predictor:
            self.model.answers.prepare()

    # MLflow would take type hints here for a schema.
    def predict(self, context, model_input, params=None):  # type: ignore[no-untyped-def]
        from mlflow.exceptions import MlflowException

        from gcl_core.errors import GclError

        answer = self.model.predict_nodes if self.model.predictor else self.model.embed_features
        try:
            return answer(model_input)
        except GclError as error:
            raise MlflowException.invalid_parameter_value(str(error)) from None


set_model(Served())
