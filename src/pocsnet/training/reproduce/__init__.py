"""The experiment of Jain and Amarasinghe, from binaries to tables and figures."""
