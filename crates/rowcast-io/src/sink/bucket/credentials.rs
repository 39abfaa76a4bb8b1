//! Each cloud's client, from its usual environment variables.
//!
//! With no credentials, object_store asks the instance metadata service. So each function first
//! makes sure that its builder has some, by the same tests that the builder makes.

use std::env;
use std::time::Duration;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as S3};
use object_store::azure::{AzureConfigKey as Azure, MicrosoftAzureBuilder};
use object_store::gcp::{GoogleCloudStorageBuilder, GoogleConfigKey as Google};
use object_store::{ClientConfigKey, ObjectStore, RetryConfig};

use super::Address;
use super::transport::Connector;
use crate::model::{Error, Result};

/// For one request. The default of 30 s is too short for a file on a slow link.
const TIMEOUT: &str = "5m";

/// A client; or the variables to set.
type Built = std::result::Result<object_store::Result<Box<dyn ObjectStore>>, &'static str>;

pub(super) fn store(address: &Address, may_ask_instance: bool) -> Result<Box<dyn ObjectStore>> {
    let url = format!("{}://{}", address.scheme, address.authority);
    // Only our own retries can tell whose an object is.
    let once =
        RetryConfig { max_retries: 0, retry_timeout: Duration::ZERO, ..RetryConfig::default() };
    let built = match address.scheme.as_str() {
        "s3" => amazon(AmazonS3Builder::new().with_url(url).with_retry(once), may_ask_instance),
        "gs" => google(
            GoogleCloudStorageBuilder::new().with_url(url).with_retry(once),
            may_ask_instance,
        ),
        _ => azure(MicrosoftAzureBuilder::new().with_url(url).with_retry(once), may_ask_instance),
    };
    let missing = |variables| {
        let help = format!(
            "set {variables}; on a cloud machine with an identity of its own, \
             pass --instance-credentials"
        );
        Error::new(format!("there are no credentials for {address}"), help)
    };
    built.map_err(missing)?.map_err(|error| unusable(address, &error.to_string()))
}

fn unusable(address: &Address, reason: &str) -> Error {
    // A complaint about a key file may quote it.
    let reason = reason.split(['"', '`']).next().unwrap_or_default();
    Error::new(
        format!("cannot use {address}: {}", scrubbed(reason.to_owned())),
        "check the cloud's variables in the environment",
    )
}

fn variables() -> impl Iterator<Item = (String, String)> {
    let texts = env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
    // A line end from a file would be refused in a header.
    texts
        .map(|(name, value)| (name, value.trim().to_owned()))
        .filter(|(_, value)| !value.is_empty())
}

fn variable(wanted: &str) -> Option<String> {
    variables().find(|(name, _)| name == wanted).map(|(_, value)| value)
}

/// The settings that the variables with a prefix stand for.
fn settings<K: std::str::FromStr>(prefix: &str) -> impl Iterator<Item = (K, String)> {
    let matching = variables().filter(move |(name, _)| name.starts_with(prefix));
    matching.filter_map(|(name, value)| Some((name.to_ascii_lowercase().parse().ok()?, value)))
}

fn is_on(value: Option<String>) -> bool {
    value.is_some_and(|value| {
        ["1", "true", "on", "yes", "y"].contains(&value.to_ascii_lowercase().as_str())
    })
}

fn is_plain_http(endpoint: Option<String>) -> bool {
    endpoint.is_some_and(|endpoint| endpoint.starts_with("http://"))
}

/// object_store panics on what is no URL or no header's value.
fn check_syntax(
    endpoints: &[Option<String>],
    headers: &[Option<String>],
) -> object_store::Result<()> {
    let is_url = |text: &String| {
        let url = reqwest::Url::parse(text);
        url.is_ok_and(|url| matches!(url.scheme(), "http" | "https") && url.query().is_none())
            && text.bytes().all(|byte| byte.is_ascii_graphic() && !b"\"<>`".contains(&byte))
    };
    let fault = if !endpoints.iter().flatten().all(is_url) {
        "the endpoint must be a URL, such as https://HOST:PORT"
    } else if !headers.iter().flatten().all(|text| text.bytes().all(|byte| byte.is_ascii_graphic()))
    {
        "a key, a token or the region holds a space, or a character outside ASCII"
    } else {
        return Ok(());
    };
    Err(object_store::Error::Generic { store: "settings", source: fault.into() })
}

fn amazon(builder: AmazonS3Builder, may_ask_instance: bool) -> Built {
    let builder = builder
        .with_http_connector(Connector { is_azure: false })
        .with_config(S3::Client(ClientConfigKey::Timeout), TIMEOUT);
    let mut builder =
        settings("AWS_").fold(builder, |builder, (key, value)| builder.with_config(key, value));
    let get = |key| builder.get_config_value(&key);
    let has = |keys: &[S3]| keys.iter().all(|key| get(*key).is_some());
    let methods: [&[S3]; 4] = [
        &[S3::AccessKeyId, S3::SecretAccessKey],
        &[S3::WebIdentityTokenFile, S3::RoleArn],
        &[S3::ContainerCredentialsRelativeUri],
        &[S3::ContainerCredentialsFullUri, S3::ContainerAuthorizationTokenFile],
    ];
    if !may_ask_instance && !methods.into_iter().any(has) && !is_on(get(S3::SkipSignature)) {
        return Err("AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY");
    }
    let endpoint = get(S3::S3Endpoint).or(get(S3::Endpoint));
    let syntax = check_syntax(
        std::slice::from_ref(&endpoint),
        &[S3::AccessKeyId, S3::Token, S3::Region].map(get),
    );
    if is_plain_http(endpoint) {
        builder = builder.with_allow_http(true);
    }
    Ok(syntax.and_then(|()| Ok(Box::new(builder.build()?) as _)))
}

fn google(builder: GoogleCloudStorageBuilder, may_ask_instance: bool) -> Built {
    let mut builder = builder
        .with_http_connector(Connector { is_azure: false })
        .with_config(Google::Client(ClientConfigKey::Timeout), TIMEOUT);
    if let Some(path) = variable("SERVICE_ACCOUNT") {
        builder = builder.with_service_account_path(path);
    }
    let mut builder =
        settings("GOOGLE_").fold(builder, |builder, (key, value)| builder.with_config(key, value));
    let get = |key| builder.get_config_value(&key);
    let has_account = get(Google::ServiceAccount).or(get(Google::ServiceAccountKey)).is_some();
    let below_home = if cfg!(windows) { "gcloud" } else { ".config/gcloud" };
    let home =
        env::var_os(if cfg!(windows) { "APPDATA" } else { "HOME" }).map(std::path::PathBuf::from);
    let has_login = home.is_some_and(|home| {
        home.join(below_home).join("application_default_credentials.json").exists()
    });
    let file = get(Google::ApplicationCredentials);
    let has_other = has_login
        || file.is_some()
        || get(Google::BearerToken).is_some()
        || is_on(get(Google::SkipSignature));
    if !may_ask_instance && !has_account && !has_other {
        return Err("GOOGLE_APPLICATION_CREDENTIALS to the path of a key file");
    }
    let syntax = check_syntax(&[get(Google::BaseUrl)], &[get(Google::BearerToken)]);
    // Only as a service account is a key file's own endpoint heeded.
    let is_key = |path: &String| {
        std::fs::read_to_string(path).is_ok_and(|text| text.contains("\"private_key\""))
    };
    if let Some(path) = file.filter(|path| !has_account && is_key(path)) {
        builder = builder.with_service_account_path(path);
    }
    Ok(syntax.and_then(|()| Ok(Box::new(builder.build()?) as _)))
}

/// What the variables of Azure's own tools say, which object_store does not read.
fn azure_tool_settings() -> Vec<(Azure, String)> {
    let connection = variable("AZURE_STORAGE_CONNECTION_STRING").unwrap_or_default();
    let part = |wanted: &str| {
        let mut parts = connection.split(';').filter_map(|part| part.trim().split_once('='));
        parts.find(|(name, _)| name.eq_ignore_ascii_case(wanted)).map(|(_, value)| value.to_owned())
    };
    let host = part("AccountName")
        .zip(part("EndpointSuffix"))
        .map(|(account, suffix)| format!("https://{account}.blob.{suffix}"));
    let all = [
        (Azure::AccountName, part("AccountName").or_else(|| variable("AZURE_STORAGE_ACCOUNT"))),
        (Azure::AccessKey, part("AccountKey").or_else(|| variable("AZURE_STORAGE_KEY"))),
        (Azure::SasKey, part("SharedAccessSignature")),
        (Azure::Endpoint, part("BlobEndpoint").or(host)),
        (Azure::UseEmulator, part("UseDevelopmentStorage")),
        (Azure::MsiEndpoint, variable("IDENTITY_ENDPOINT")),
    ];
    all.into_iter().filter_map(|(key, value)| Some((key, value?))).collect()
}

fn azure(builder: MicrosoftAzureBuilder, may_ask_instance: bool) -> Built {
    let builder = builder
        .with_http_connector(Connector { is_azure: true })
        .with_config(Azure::Client(ClientConfigKey::Timeout), TIMEOUT);
    let all = azure_tool_settings().into_iter().chain(settings("AZURE_"));
    let mut builder = all.fold(builder, |builder, (key, value)| builder.with_config(key, value));
    let get = |key| builder.get_config_value(&key);
    let has = |keys: &[Azure]| keys.iter().all(|key| get(*key).is_some());
    let methods: [&[Azure]; 5] = [
        &[Azure::AccessKey],
        &[Azure::SasKey],
        &[Azure::Token],
        &[Azure::ClientId, Azure::AuthorityId, Azure::ClientSecret],
        &[Azure::ClientId, Azure::AuthorityId, Azure::FederatedTokenFile],
    ];
    let is_switched = [Azure::UseEmulator, Azure::UseAzureCli, Azure::SkipSignature]
        .into_iter()
        .any(|key| is_on(get(key)));
    let asks_instance = get(Azure::CredentialType).is_some_and(|kind| kind == "managed_identity");
    if !may_ask_instance && (asks_instance || !methods.into_iter().any(has) && !is_switched) {
        return Err("AZURE_STORAGE_ACCOUNT_NAME and AZURE_STORAGE_ACCOUNT_KEY, or \
                    AZURE_STORAGE_CONNECTION_STRING");
    }
    let syntax =
        check_syntax(&[get(Azure::Endpoint)], &[Azure::AccountName, Azure::Token].map(get));
    let endpoint = get(Azure::Endpoint);
    let has_account = has(&[Azure::AccountName]);
    // A shared access signature needs no account beside its endpoint, but the builder does.
    if endpoint.is_some() && !has_account && has(&[Azure::SasKey]) {
        builder = builder.with_account("unnamed");
    }
    if is_plain_http(endpoint) {
        builder = builder.with_allow_http(true);
    }
    Ok(syntax.and_then(|()| Ok(Box::new(builder.build()?) as _)))
}

/// `text` without the secrets of the environment, and without the query of any URL.
pub(super) fn scrubbed(text: String) -> String {
    let is_secret = |name: &str| {
        ["KEY", "SECRET", "TOKEN", "CONNECTION_STRING"].iter().any(|part| name.contains(part))
    };
    let is_ours =
        |name: &str| ["AWS_", "AZURE_", "GOOGLE_"].iter().any(|prefix| name.starts_with(prefix));
    let secrets = variables()
        .filter(|(name, _)| is_ours(name) && is_secret(name) && !name.ends_with("_FILE"))
        .map(|(_, value)| value);
    let parts = azure_tool_settings()
        .into_iter()
        .filter(|(key, _)| matches!(key, Azure::AccessKey | Azure::SasKey));
    let secrets = secrets.chain(parts.map(|(_, value)| value)).filter(|secret| secret.len() >= 4);
    let text = secrets.fold(text, |text, secret| text.replace(&secret, "***"));
    let without_query = |token| {
        if str::contains(token, "://") { token.split('?').next().unwrap_or(token) } else { token }
    };
    text.split(' ').map(without_query).collect::<Vec<_>>().join(" ")
}
