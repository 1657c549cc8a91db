from matdesign.ui.cli.main import app

app(prog_name="matdesign")
