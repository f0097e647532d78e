"""What is known about a project, kept between missions."""
