"""Running a model: its worker process, its loading, and its life through crashes."""
