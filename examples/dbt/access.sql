-- dbt logs in as `deployer`, and grants what it builds to `reporting`.
CREATE USER deployer PASSWORD env('DBT_ENV_SECRET_PASSWORD');
CREATE ROLE reporting;
CREATE SCHEMA analytics;
GRANT CREATE ON SCHEMA analytics TO deployer;
GRANT SELECT ON SCHEMA raw TO deployer;
