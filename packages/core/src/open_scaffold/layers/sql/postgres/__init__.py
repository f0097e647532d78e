"""The link to PostgreSQL, on psycopg."""
