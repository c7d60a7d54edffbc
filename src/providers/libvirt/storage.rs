//! Reads and validates the storage pool and the base image of a section.

use std::time::Duration;

use roxmltree::Document;
use tokio::time::sleep;

use super::error::Error;
use super::rpc::{Connection, ErrorCode, RpcError, StoragePool, Volume};
use super::section::Section;
use super::xml::find_element;

/// The types of storage pool whose volumes are files in one directory.
const FILE_POOL_TYPES: [&str; 3] = ["dir", "fs", "netfs"];
const IMAGE_FORMATS: [&str; 2] = ["qcow2", "raw"];
const SECTOR_BYTES: u64 = 512;
const MAX_REFRESH_ATTEMPTS: u32 = 50;
const REFRESH_RETRY_DELAY: Duration = Duration::from_millis(100);

pub struct FilePool {
    pub pool: StoragePool,
    pub directory: String,
}

pub struct BaseImage {
    pub path: String,
    pub format: String,
    /// The virtual size of an overlay of this image.
    pub overlay_bytes: u64,
}

impl FilePool {
    pub async fn read(connection: &Connection, name: &str) -> Result<FilePool, Error> {
        let pool = connection.get_storage_pool(name).await?;
        let xml = connection.get_storage_pool_xml(&pool).await?;
        let document = Document::parse(&xml)?;
        let pool_type = document.root_element().attribute("type").unwrap_or_default();
        match find_element(&document, &["target", "path"]).and_then(|path| path.text()) {
            Some(directory) if FILE_POOL_TYPES.contains(&pool_type) => {
                Ok(FilePool { pool, directory: directory.into() })
            }
            _ => Err(Error::Prerequisite(format!(
                "storage pool {name} has the type {pool_type}, but must have one of {}",
                FILE_POOL_TYPES.join(", ")
            ))),
        }
    }

    pub async fn read_image(&self, connection: &Connection, section: &Section) -> Result<BaseImage, Error> {
        let name = &section.image;
        let volume = find_volume_with_refresh(connection, &self.pool, name).await?.ok_or_else(|| {
            Error::Prerequisite(format!("image {name} does not exist in storage pool {}", self.pool.name))
        })?;
        let xml = connection.get_volume_xml(&volume).await?;
        let document = Document::parse(&xml)?;
        let format = find_element(&document, &["target", "format"]).and_then(|format| format.attribute("type"));
        let format = format.unwrap_or("unknown").to_owned();
        if !IMAGE_FORMATS.contains(&&*format) {
            return Err(Error::Prerequisite(format!("image {name} has the format {format}, but must be qcow2 or raw")));
        }
        let image_bytes = find_element(&document, &["capacity"]).and_then(|capacity| capacity.text()?.parse().ok());
        let image_bytes: u64 =
            image_bytes.ok_or_else(|| Error::InvalidXml(format!("volume {name} has no capacity")))?;
        let disk_bytes = section.get_disk_bytes().map_err(Error::Prerequisite)?.unwrap_or(image_bytes);
        if disk_bytes < image_bytes {
            let message = format!("diskSize is {disk_bytes} bytes, less than the {image_bytes} bytes of image {name}");
            return Err(Error::Prerequisite(message));
        }
        Ok(BaseImage { path: volume.key, format, overlay_bytes: disk_bytes.next_multiple_of(SECTOR_BYTES) })
    }
}

/// Makes the daemon list the files that were added to the pool's directory without it, or by another host.
pub async fn refresh_storage_pool(connection: &Connection, pool: &StoragePool) -> Result<(), RpcError> {
    for _ in 1..MAX_REFRESH_ATTEMPTS {
        match connection.refresh_storage_pool(pool).await {
            // The daemon rejects a refresh while it creates any volume of the pool.
            Err(error) if error.has_code(ErrorCode::Internal) => sleep(REFRESH_RETRY_DELAY).await,
            result => return result,
        }
    }
    connection.refresh_storage_pool(pool).await
}

async fn find_volume_with_refresh(
    connection: &Connection,
    pool: &StoragePool,
    name: &str,
) -> Result<Option<Volume>, RpcError> {
    if let Some(volume) = connection.find_volume(pool, name).await? {
        return Ok(Some(volume));
    }
    refresh_storage_pool(connection, pool).await?;
    connection.find_volume(pool, name).await
}
