//! cloud-init's NoCloud seed: an ISO 9660 image (ECMA-119) labelled `cidata`, with Joliet names and no subdirectory.

use uuid::Uuid;

const SECTOR_BYTES: usize = 2048;
const VOLUME_LABEL: &str = "cidata";
const FIRST_DESCRIPTOR_SECTOR: usize = 16;
const TERMINATOR_SECTOR: usize = 18;
/// Each of the two directory trees has three sectors: two path tables and the root directory.
const FIRST_TREE_SECTOR: usize = 19;
const FIRST_FILE_SECTOR: usize = 25;
/// 1970-01-01T00:00:00Z, as a directory record stores a time.
const RECORD_TIME: [u8; 7] = [70, 1, 1, 0, 0, 0, 0];
const PATH_TABLE_BYTES: usize = 10;

#[derive(Clone, Copy)]
enum Tree {
    Primary = 0,
    Joliet = 1,
}

struct Extent {
    sector: usize,
    length: usize,
}

pub fn build_seed_image(uuid: Uuid, hostname: &str, user_data: &[u8]) -> Vec<u8> {
    // JSON is valid YAML, and needs no care about quoting.
    let meta_data = serde_json::json!({"instance-id": uuid, "local-hostname": hostname}).to_string();
    build_image(&[("meta-data", meta_data.as_bytes()), ("user-data", user_data)])
}

/// `files` must be sorted by name, and their directory records must fit in one sector.
fn build_image(files: &[(&str, &[u8])]) -> Vec<u8> {
    let mut image = vec![0; FIRST_FILE_SECTOR * SECTOR_BYTES];
    let mut entries = Vec::new();
    for (name, content) in files {
        entries.push((*name, Extent { sector: image.len() / SECTOR_BYTES, length: content.len() }));
        image.extend(*content);
        // At least one zero byte follows each file, for guests that read the device without mounting it.
        image.resize((image.len() + 1).next_multiple_of(SECTOR_BYTES), 0);
    }
    let sector_count = image.len() / SECTOR_BYTES;
    let mut write_sector = |sector: usize, bytes: &[u8]| write_at(&mut image, sector * SECTOR_BYTES, bytes);
    for tree in [Tree::Primary, Tree::Joliet] {
        let table_sector = FIRST_TREE_SECTOR + 3 * tree as usize;
        let root = Extent { sector: table_sector + 2, length: SECTOR_BYTES };
        let root_sector = root.sector as u32;
        write_sector(table_sector, &[&[1, 0][..], &root_sector.to_le_bytes(), &[1, 0]].concat());
        write_sector(table_sector + 1, &[&[1, 0][..], &root_sector.to_be_bytes(), &[0, 1]].concat());
        let own_and_parent = [0, 1].map(|identifier| encode_record(&[identifier], &root, true));
        let file_records = entries.iter().map(|(name, extent)| encode_record(&tree.encode_name(name), extent, false));
        write_sector(root.sector, &own_and_parent.into_iter().chain(file_records).flatten().collect::<Vec<_>>());
        let descriptor = tree.encode_descriptor(sector_count, table_sector, &root);
        write_sector(FIRST_DESCRIPTOR_SECTOR + tree as usize, &descriptor);
    }
    write_sector(TERMINATOR_SECTOR, b"\xffCD001\x01");
    image
}

impl Tree {
    fn encode_text(self, text: &str) -> Vec<u8> {
        match self {
            Tree::Primary => text.into(),
            Tree::Joliet => text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        }
    }

    fn encode_name(self, name: &str) -> Vec<u8> {
        match self {
            Tree::Primary => self.encode_text(&format!("{}.;1", name.to_uppercase())),
            Tree::Joliet => self.encode_text(name),
        }
    }

    fn encode_descriptor(self, sector_count: usize, table_sector: usize, root: &Extent) -> Vec<u8> {
        let mut descriptor = vec![0; SECTOR_BYTES];
        let mut write_field = |offset: usize, bytes: &[u8]| write_at(&mut descriptor, offset, bytes);
        let encode_spaces = |length: usize| self.encode_text(&" ".repeat(length))[..length].to_vec();
        write_field(0, &[self as u8 + 1]); // descriptor type
        write_field(1, b"CD001\x01");
        write_field(8, &encode_spaces(64)); // system and volume identifiers
        write_field(40, &self.encode_text(VOLUME_LABEL));
        write_field(80, &encode_both_endian(sector_count));
        if let Tree::Joliet = self {
            write_field(88, b"%/E"); // UCS-2 level 3
        }
        write_field(120, &[1, 0, 0, 1, 1, 0, 0, 1]); // volume 1 of a set of 1
        write_field(128, &[(SECTOR_BYTES as u16).to_le_bytes(), (SECTOR_BYTES as u16).to_be_bytes()].concat());
        write_field(132, &encode_both_endian(PATH_TABLE_BYTES));
        write_field(140, &(table_sector as u32).to_le_bytes());
        write_field(148, &(table_sector as u32 + 1).to_be_bytes());
        write_field(156, &encode_record(&[0], root, true));
        write_field(190, &encode_spaces(623)); // publisher and other identifiers
        write_field(813, &b"0000000000000000\0".repeat(4)); // four unspecified times
        write_field(881, &[1]); // file structure version
        descriptor
    }
}

fn encode_record(identifier: &[u8], extent: &Extent, is_directory: bool) -> Vec<u8> {
    let mut record = vec![0, 0];
    record.extend(encode_both_endian(extent.sector));
    record.extend(encode_both_endian(extent.length));
    record.extend(RECORD_TIME);
    // The flags, no interleaving, volume 1, and the length of the identifier.
    record.extend([u8::from(is_directory) << 1, 0, 0, 1, 0, 0, 1, identifier.len() as u8]);
    record.extend(identifier);
    record.resize(record.len().next_multiple_of(2), 0);
    record[0] = record.len() as u8;
    record
}

fn encode_both_endian(value: usize) -> Vec<u8> {
    [(value as u32).to_le_bytes(), (value as u32).to_be_bytes()].concat()
}

fn write_at(buffer: &mut [u8], offset: usize, bytes: &[u8]) {
    buffer[offset..][..bytes.len()].copy_from_slice(bytes);
}
